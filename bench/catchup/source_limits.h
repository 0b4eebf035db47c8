// Reading a slot up to `end`, with nothing done to the changes.
#ifndef PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_
#define PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_

#include <stop_token>

#include "absl/status/status.h"
#include "bench/catchup/replica.h"

namespace pgbarge::bench {

absl::Status ReadFromSender(const Link& link, Lsn end, const std::stop_token& stop);
absl::Status ReadThroughSql(const Link& link, Lsn end, const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_SOURCE_LIMITS_H_
