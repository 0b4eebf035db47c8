// Compares the rows of tables in two databases.
#ifndef PGBARGE_LIB_VERIFY_COMPARE_H_
#define PGBARGE_LIB_VERIFY_COMPARE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/mapping/table_mapping.h"
#include "lib/source/publications.h"
#include "lib/source/snapshot.h"

namespace pgbarge::verify {

// A row that has no equal on the other side.
struct RowPlace {
  bool is_on_target = false;
  int64_t key_hash = 0;
  Oid table = 0;  // The partition that stores it.
  std::string ctid;
};

// Makes one table on the target equal to the source's. It is made before the table's rows are
// looked for.
class Repair {
 public:
  virtual ~Repair() = default;

  // Takes each row that differs, from one thread at a time.
  virtual absl::Status Add(const RowPlace& row) = 0;
  // May return TableChanged() (readers.h).
  virtual absl::Status Finish() = 0;
};

struct CompareOptions {
  int jobs = 1;            // Connections to each side.
  uint64_t max_keys = 20;  // Keys listed for each table. All differences are counted.
  // The least work that justifies another connection: pages to scan, and rows to sort.
  uint64_t pages_per_job = 2048;
  uint64_t rows_per_job = 200'000;
  // Hash with SHA-256 even if the servers' much faster built-in hash functions agree.
  bool always_sha256 = false;
  mapping::TableMapping mapping;
  uint64_t rows_per_second = 0;  // The most that each server reads, roughly. 0 for no limit.
  // If set, it is called for each table that differs, with the names of the key's columns, if it
  // has a key.
  std::function<absl::StatusOr<std::unique_ptr<Repair>>(const source::PublishedTable&,
                                                        const std::vector<std::string>&)>
      repair;
};

// One row that differs.
struct Difference {
  // Missing from, extra on, or changed on the target.
  enum class Kind { kMissing, kExtra, kChanged };

  Kind kind = Kind::kMissing;
  // As in (id)=(7). For a table without a key, the start of the whole row, as in (7, abc, null).
  // In the client encoding.
  std::string key;
};

struct TableResult {
  catalog::TableName name;
  // If `problem` or `unstable` is set, the counts and `rows` are empty.
  std::string problem;    // Why the rows could not be compared, with a HINT line.
  bool unstable = false;  // Truncated or altered after a snapshot. Try again with new ones.
  uint64_t source_rows = 0;
  uint64_t target_rows = 0;
  uint64_t missing = 0;
  uint64_t extra = 0;
  uint64_t changed = 0;  // Without a key, a changed row is one missing and one extra.
  // The rows that differ, ordered by key. Beyond `max_keys` it is a sample of each kind, which is
  // the same on every run over the same data.
  std::vector<Difference> rows;
};

// Compares each of `tables` as of the two snapshots, and returns the results in the same order.
// `options.mapping` pairs the tables. A row filter applies only to the source. Where a
// column's types differ, a target value counts as equal if it is what replication makes of the
// source's, and the conversion lost nothing.
//
// Both snapshots must connect with the same client encoding and an empty search_path. Their holder
// connections must use the time zones that replication runs in, and are interrupted by their own
// stop tokens. Nothing is written, and memory use does not depend on the number of rows. A lost
// connection or a stop request fails the call. A problem with one table goes into its result.
absl::StatusOr<std::vector<TableResult>> Compare(source::Snapshot& source, source::Snapshot& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const CompareOptions& options,
                                                 const std::stop_token& stop);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_COMPARE_H_
