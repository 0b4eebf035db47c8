// Races pgbarge against a built-in subscription on the backlog of one bulk load.
#ifndef PGBARGE_BENCH_BULK_LOAD_H_
#define PGBARGE_BENCH_BULK_LOAD_H_

#include <cstdint>
#include <stop_token>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/servers.h"

namespace pgbarge::bench {

struct CatchUp {
  absl::Duration time;
  uint64_t target_wal_bytes = 0;
};

struct BulkLoadResult {
  CatchUp built_in;  // With binary values and the server's best streaming mode.
  CatchUp pgbarge;
};

// Loads `rows` rows into a table with a primary key, and lets each runner catch up in turn. An
// error if either target then differs from the source.
absl::StatusOr<BulkLoadResult> RaceBulkLoad(const Servers& servers, uint64_t rows,
                                            const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_BULK_LOAD_H_
