// The throwaway source and target clusters that the demo and the benchmarks run on, and checks that
// they hold the same rows.
#ifndef PGBARGE_LIB_SANDBOX_CLUSTER_PAIR_H_
#define PGBARGE_LIB_SANDBOX_CLUSTER_PAIR_H_

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/sandbox/cluster.h"
#include "lib/sandbox/digest.h"

namespace pgbarge::sandbox {

struct ClusterPair {
  std::unique_ptr<Cluster> source;
  std::unique_ptr<Cluster> target;
  std::string version;
  std::string bin_directory;  // Has the pg_dump that fits them.
};

// Starts both clusters, with autovacuum and timed checkpoints off. For `bin_directory`, see
// ClusterOptions. `adjust_target`, if set, may change the target's options.
absl::StatusOr<ClusterPair> StartClusterPair(
    const std::string& bin_directory, const std::string& shared_buffers,
    const std::stop_token& stop = {},
    const std::function<void(ClusterOptions&)>& adjust_target = nullptr);

// Connects to a new, empty database, which replaces any of that name.
absl::StatusOr<pg::Connection> CreateDatabase(const Cluster& cluster, const std::string& name,
                                              const std::stop_token& stop = {});

// Waits until a built-in subscription has put a row into `table`, and returns how long its apply
// worker had run by then. The server may start the worker seconds late, which does not count. The
// subscription must be enabled, and be named after the database of `subscriber`. Fails if the
// worker exits, or does not start within 30 seconds.
absl::StatusOr<absl::Duration> WaitForSubscription(pg::Connection& subscriber,
                                                   const std::string& table);

// Returns DataLoss unless both databases have the same tables with the same rows.
absl::Status CheckSameRows(pg::Connection& source, pg::Connection& target);
// Returns DataLoss unless DigestTables() of `target` equals `expected`.
absl::Status CheckRows(const std::map<std::string, std::string>& expected, pg::Connection& target,
                       Hashing hashing = Hashing::kOfText);

}  // namespace pgbarge::sandbox

#endif  // PGBARGE_LIB_SANDBOX_CLUSTER_PAIR_H_
