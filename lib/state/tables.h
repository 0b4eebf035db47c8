// Tables pgbarge.tables and pgbarge.baselines: what the target has of the source's tables.

#ifndef PGBARGE_LIB_STATE_TABLES_H_
#define PGBARGE_LIB_STATE_TABLES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

struct CopyCounts {
  // The table's size on the source's disk, and its estimated rows, or 0 if that is not known.
  uint64_t size = 0;
  uint64_t estimated_rows = 0;
  // What has been copied so far.
  uint64_t rows = 0;
  uint64_t bytes = 0;
};

// How much of an unfinished copy is done, roughly.
double EstimateFraction(const CopyCounts& counts);

// What the next session is to do about a table, before it reads the slot.
enum class Request {
  kNone,
  kRecopy,
  kRepublish,  // Its filter has changed, so it is also copied again.
  kWithdraw,   // It is no longer selected.
};

struct TableRecord {
  catalog::TableName name;
  Oid target_oid = 0;     // The target table that has its rows, whatever that is called now.
  bool created = false;   // The target did not have it before.
  bool pending = false;   // It has yet to be copied.
  bool replaces = false;  // That copy replaces the rows that the target's table has.
  bool stale = false;     // DDL may have left its rows different, and they are yet to be compared.
  // The table's signature (catalog::ReadSignatures()) on each end, as of when their rows were
  // equal.
  std::string storage;
  std::string target_storage;
  Lsn snapshot;            // Its copy has the changes that commit before this.
  bool has_parts = false;  // An unfinished copy has committed some rows.
  CopyCounts counts;
  Request request = Request::kNone;  // Only SetRequest() stores it.
};

// A replication's tables, by their OID on the source.
using Tables = std::map<Oid, TableRecord>;

absl::StatusOr<Tables> ListTables(pg::Connection& target, const std::string& slot);
// Inserts a record for each of `tables`, with its name, `pending`, `replaces` and `storage`.
absl::Status AddTables(pg::Connection& target, const std::string& slot, const Tables& tables,
                       const mapping::TableMapping& mapping);
// Inserts or updates a record for each of `tables`, with all but its parts and counts.
absl::Status SaveTables(pg::Connection& target, const std::string& slot, const Tables& tables);
absl::Status DeleteTables(pg::Connection& target, const std::string& slot,
                          const std::vector<Oid>& tables);
// A request to copy again replaces no other.
absl::Status SetRequest(pg::Connection& target, const std::string& slot,
                        const std::set<Oid>& tables, Request request);

// Returns a condition: the slot has a request.
std::string HasRequestSql(const std::string& slot);

// Returns the query behind FindOtherFeeder(). It has one row, and needs no search path.
std::string OtherFeederSql(const std::string& slot, const std::vector<Oid>& tables);

// Returns another slot that replicates into one of the target's `tables`, or into a table that one
// of them is a partition of. Empty if there is none.
absl::StatusOr<std::string> FindOtherFeeder(pg::Connection& target, const std::string& slot,
                                            const std::vector<Oid>& tables);

// Records that the copy of `tables` begins, and updates the name, `storage`, size and estimated
// rows of each.
absl::Status RecordCopyBegun(pg::Connection& target, const std::string& slot, const Tables& tables,
                             const mapping::TableMapping& mapping);

// Reads and stores `target_storage` for `tables`, which are OIDs on the target. AddTables() and
// RecordCopyBegun() leave that to the caller.
absl::Status RecordTargetStorage(pg::Connection& target, const std::string& slot,
                                 const std::vector<Oid>& tables);

// Statements for the transactions that write a table's rows.
class CopySql {
 public:
  CopySql(const std::string& slot, Oid table);

  // Records the current transaction as a part of the copy, and counts the rows that it has written.
  std::string AddPart(uint64_t rows, uint64_t bytes) const;
  // Selects the array of the transaction IDs that AddPart() has recorded.
  std::string SelectParts() const;
  std::string ForgetParts() const;
  // Records that the rows are loaded, though the table stays pending until it has caught up.
  std::string Loaded() const;
  std::string Finish(Lsn snapshot) const;

 private:
  std::string where_;
};

// The baseline against which schema drift is found: the digest of each of the source's objects
// (catalog/objects.h) by name, as of when it was copied or the target was taken to have it.
using Baseline = std::map<std::string, std::string>;

// Returns the baseline, which is empty until the first start has finished.
absl::StatusOr<Baseline> ReadBaseline(pg::Connection& target, const std::string& slot);
absl::Status SaveBaseline(pg::Connection& target, const std::string& slot,
                          const Baseline& baseline);
// Clears the object's digest, so that every definition of it differs from the baseline.
absl::Status ForgetDigest(pg::Connection& target, const std::string& slot,
                          const std::string& object);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_TABLES_H_
