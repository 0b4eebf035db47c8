// Times DDL on a source with capture and on one without, and its apply on the target.
#ifndef PGBARGE_BENCH_DDL_MIGRATIONS_H_
#define PGBARGE_BENCH_DDL_MIGRATIONS_H_

#include <string>
#include <vector>

#include "bench/copy/programs.h"

namespace pgbarge::bench {

// The median times of one kind of command, in milliseconds.
struct DdlTimes {
  std::string command;
  double plain = 0;
  double captured = 0;
  double applied = 0;  // By a `replicate` that catches up, less the time of its start.
};

// Each of these fails unless the target ends with the source's rows.
//
// Small commands, in a database that has `tables` tables.
absl::StatusOr<std::vector<DdlTimes>> TimeSmallCommands(const Programs& programs, uint64_t tables,
                                                        int runs);
// A change of type that rewrites `rows` rows.
absl::StatusOr<std::vector<DdlTimes>> TimeRewrite(const Programs& programs, uint64_t rows,
                                                  int runs);
// The creation of `partitions` partitions of one table, as a whole.
absl::StatusOr<std::vector<DdlTimes>> TimePartitions(const Programs& programs, uint64_t partitions,
                                                     int runs);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_DDL_MIGRATIONS_H_
