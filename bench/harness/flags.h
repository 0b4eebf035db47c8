// The flags that several benchmarks share.
#ifndef PGBARGE_BENCH_HARNESS_FLAGS_H_
#define PGBARGE_BENCH_HARNESS_FLAGS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gflags/gflags.h"

DECLARE_string(workloads);
DECLARE_int32(runs);
DECLARE_string(rows);
DECLARE_string(tables);
DECLARE_string(transactions);
DECLARE_int32(seconds);
DECLARE_string(pg_bin);
DECLARE_string(shared_buffers);

namespace pgbarge::bench {

// Reads "2500", "2,500", "500k" or "1.5M".
absl::StatusOr<uint64_t> ParseCount(absl::string_view text);

// Parses a flag's count, which must be from 1 to two billion.
absl::StatusOr<uint64_t> CountFromFlag(absl::string_view flag, const std::string& text);

// Returns the indexes in `known` of the names in the comma-separated `text`, ascending. "all"
// stands for every name.
absl::StatusOr<std::vector<size_t>> ChoicesFromFlag(absl::string_view flag, const std::string& text,
                                                    const std::vector<std::string>& known);

absl::Status CheckRunsAndSeconds();

absl::StatusOr<std::string> PgbargeFromFlags();
std::vector<std::string> MoreFlagsForPgbarge();

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_FLAGS_H_
