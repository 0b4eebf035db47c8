// The workloads of the copy benchmark. In each, the programs alternate for `runs` runs, each into a
// new database and after a checkpoint on both servers. A wrong result is an error.
#ifndef PGBARGE_BENCH_COPY_WORKLOADS_H_
#define PGBARGE_BENCH_COPY_WORKLOADS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "bench/copy/programs.h"
#include "bench/harness/scores.h"

namespace pgbarge::bench {

// Copies and verifies one table with a primary key and two more indexes.
absl::StatusOr<Scores> CopyLargeTable(const Programs& programs, uint64_t rows, int runs);

// Copies and verifies tables of 100 rows with a primary key.
absl::StatusOr<Scores> CopySmallTables(const Programs& programs, uint64_t tables, int runs);

// Times the cutover of a replication that has caught up, with and without a running replicate.
absl::StatusOr<Scores> CutOverSequences(const Programs& programs, uint64_t sequences, int runs);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_COPY_WORKLOADS_H_
