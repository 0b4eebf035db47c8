// Compares the rows of tables in two databases.
#ifndef PGBARGE_LIB_VERIFY_COMPARE_H_
#define PGBARGE_LIB_VERIFY_COMPARE_H_

#include <cstdint>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/mapping/table_mapping.h"
#include "lib/source/publications.h"
#include "lib/source/snapshot.h"

namespace pgbarge::verify {

struct CompareOptions {
  int jobs = 1;             // Connections to each side.
  uint64_t most_keys = 20;  // For each table. All rows that differ are counted.
  // The least work that is worth a job of its own. Less spreads small tables over the jobs too.
  uint64_t pages_per_job = 2048;
  uint64_t rows_per_job = 200'000;
  // Hash with SHA-256 even if the servers agree on their own, much faster, hash functions.
  bool always_sha256 = false;
  mapping::TableMapping mapping;
};

struct Difference {
  enum class Kind { kMissing, kExtra, kChanged };  // As the target has it.

  Kind kind = Kind::kMissing;
  // As in (id)=(7). For a table without a key, the start of the whole row, as in (7, abc, null).
  // In the client encoding.
  std::string key;
};

struct TableResult {
  catalog::TableName name;
  // With either of these two, the fields after them are empty.
  std::string problem;    // Why the rows could not be compared, with a HINT line.
  bool unstable = false;  // It was truncated or altered after a snapshot, so take new ones.
  uint64_t source_rows = 0;
  uint64_t target_rows = 0;
  uint64_t missing = 0;
  uint64_t extra = 0;
  uint64_t changed = 0;  // Without a key, a changed row is one missing and one extra.
  // Ordered by key. If there are too many, a sample of each kind, the same for the same data.
  std::vector<Difference> rows;
};

// Compares each of `tables` as the two snapshots show it, and returns the results in that order.
// Columns match by name, and a row filter applies to the source alone. Where a column's types
// differ, a value is equal to what replication makes of it, unless that loses something.
//
// Both snapshots must connect with the same client encoding and an empty search_path. Their holders
// must be in the time zones that replication runs in, and wait under their own stop tokens. Only
// reads. Memory does not depend on the number of rows. Fails on a lost connection or a stop
// request, but not for one bad table.
absl::StatusOr<std::vector<TableResult>> Compare(source::Snapshot& source, source::Snapshot& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const CompareOptions& options,
                                                 const std::stop_token& stop);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_COMPARE_H_
