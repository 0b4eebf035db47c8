// Races pgbarge against a built-in subscription on the backlog of one bulk load.
#ifndef PGBARGE_BENCH_BULK_LOAD_H_
#define PGBARGE_BENCH_BULK_LOAD_H_

#include <cstdint>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::bench {

struct CatchUp {
  absl::Duration time;
  uint64_t target_wal_bytes = 0;
};

struct BulkLoadResult {
  std::string server_version;
  CatchUp built_in;  // With binary values and the server's best streaming mode.
  CatchUp pgbarge;
};

// Starts two throwaway clusters, loads `rows` rows into a table with a primary key, and lets each
// runner catch up in turn. An error if either target then differs from the source.
absl::StatusOr<BulkLoadResult> RaceBulkLoad(const std::string& bin_directory, uint64_t rows,
                                            const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_BULK_LOAD_H_
