// Tables pgbarge.tables and pgbarge.baselines: what the target has of the source's tables.

#ifndef PGBARGE_LIB_STATE_TABLES_H_
#define PGBARGE_LIB_STATE_TABLES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

struct CopyCounts {
  // What a copy has to do: bytes on the source's disk, and rows, or 0 if that is not known.
  uint64_t size = 0;
  uint64_t estimated_rows = 0;
  uint64_t rows = 0;
  uint64_t bytes = 0;
};

// How much of an unfinished copy is done, roughly.
double EstimateFraction(const CopyCounts& counts);

struct TableRecord {
  catalog::TableName name;
  Oid target_oid = 0;    // Of the table that has its rows, whatever that is called now.
  bool created = false;  // The target did not have it before.
  bool pending = false;  // It has yet to be copied.
  // From catalog::ReadSignatures() on each end, as of when the two were equal.
  std::string storage;
  std::string target_storage;
  Lsn snapshot;            // Its copy has the changes that commit before this.
  bool has_parts = false;  // An unfinished copy has committed some rows.
  CopyCounts counts;
};

// By the source's OID.
using Tables = std::map<Oid, TableRecord>;

absl::StatusOr<Tables> ListTables(pg::Connection& target, const std::string& slot);
// Takes the name, `pending` and `storage` of each.
absl::Status AddTables(pg::Connection& target, const std::string& slot, const Tables& tables);
absl::Status DeleteTables(pg::Connection& target, const std::string& slot,
                          const std::vector<Oid>& tables);
// Takes the name, storage, size and estimated rows of each.
absl::Status RecordCopyBegun(pg::Connection& target, const std::string& slot, const Tables& tables);

// Of the target's `tables`. AddTables() and RecordCopyBegun() leave that to the caller.
absl::Status RecordTargetStorage(pg::Connection& target, const std::string& slot,
                                 const std::vector<Oid>& tables);

// Statements for the transactions that write a table's rows.
class CopySql {
 public:
  CopySql(const std::string& slot, Oid table);

  // Notes the rows that this transaction has written.
  std::string AddPart(uint64_t rows, uint64_t bytes) const;
  // Selects the array of the noted transactions.
  std::string SelectParts() const;
  std::string ForgetParts() const;
  std::string Finish(Lsn snapshot) const;

 private:
  std::string where_;
};

// The digest of each of the source's objects (catalog/objects.h) by name, as of when the target was
// taken to have what it needs of them.
using Baseline = std::map<std::string, std::string>;

// Empty until the first start has finished.
absl::StatusOr<Baseline> ReadBaseline(pg::Connection& target, const std::string& slot);
absl::Status SaveBaseline(pg::Connection& target, const std::string& slot,
                          const Baseline& baseline);
// From here on, no definition of the object is that of the baseline.
absl::Status ForgetDigest(pg::Connection& target, const std::string& slot,
                          const std::string& object);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_TABLES_H_
