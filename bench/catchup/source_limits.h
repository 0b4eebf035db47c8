// Each function reads a slot up to `end` and discards the changes, which measures the source alone:
// through the walsender, or through SQL decoding.
#ifndef PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_
#define PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_

#include <stop_token>

#include "absl/status/status.h"
#include "bench/catchup/replica.h"

namespace pgbarge::bench {

absl::Status ReadFromSender(const Replica& replica, Lsn end, const std::stop_token& stop);
// Reads the slot and a copy of it at once, each for half of the tables.
absl::Status ReadFromTwoSenders(const Replica& replica, Lsn end, const std::stop_token& stop);
absl::Status ReadThroughSql(const Replica& replica, Lsn end, const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_
