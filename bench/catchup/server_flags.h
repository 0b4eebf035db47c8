// The flags of the two benchmarks that race pgbarge against subscriptions.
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

// `own`, and then those that the functions below read.
std::vector<cli::Command::Flag> WithVenueFlags(std::vector<cli::Command::Flag> own);

// Some of the first `kinds` kinds. With a round trip, pgbarge is listed for each far server.
absl::StatusOr<std::vector<Runner>> RunnersFromFlags(size_t kinds);

struct OpenVenue {
  std::optional<sandbox::ClusterPair> clusters;  // Unless the user has given servers.
  Venue venue;
  std::string caption;            // Versions, cores and so on, for people.
  nlohmann::ordered_json report;  // The same, for programs.
};

// Starts two clusters, if there is room for `disk_bytes`; or checks the user's servers.
absl::StatusOr<OpenVenue> VenueFromFlags(uint64_t disk_bytes, const std::stop_token& stop);

// An interrupted benchmark has not succeeded.
absl::Status FailIfStopped(const absl::Status& status, const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_SERVER_FLAGS_H_
