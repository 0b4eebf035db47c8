// The flags that choose the servers and the runners, for the catch-up and lag benchmarks.
#ifndef PGBARGE_BENCH_CATCHUP_SERVER_FLAGS_H_
#define PGBARGE_BENCH_CATCHUP_SERVER_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/catchup/runner.h"
#include "bench/catchup/source_database.h"
#include "cmd/cli/command.h"
#include "gflags/gflags.h"
#include "lib/sandbox/cluster_pair.h"
#include "nlohmann/json.hpp"

DECLARE_string(json);

namespace pgbarge::bench {

// Returns a command's `own` flags, followed by those that this file's functions read.
std::vector<cli::Command::Flag> WithServerFlags(std::vector<cli::Command::Flag> own);

// Returns the runners that --runners chooses among the first `kinds` kinds. With --rtt, or with
// `is_far`, pgbarge is listed once for each server in --far.
absl::StatusOr<std::vector<Runner>> RunnersFromFlags(size_t kinds, bool is_far = false);

struct OpenServers {
  std::optional<sandbox::ClusterPair> clusters;  // Unless the user has given servers.
  Servers servers;
  std::string caption;            // Versions, cores and so on, for people.
  nlohmann::ordered_json report;  // The caption's facts as JSON.
};

// Starts two clusters, if there is room for `disk_bytes`; or checks the user's servers. Those
// are refused with `slow_disk`, which is as in Workload.
absl::StatusOr<OpenServers> ServersFromFlags(uint64_t disk_bytes, const std::stop_token& stop,
                                             bool slow_disk = false);

// Turns any error after a stop request into Aborted: an interrupted benchmark has not succeeded.
absl::Status FailIfStopped(const absl::Status& status, const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_SERVER_FLAGS_H_
