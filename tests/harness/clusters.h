// Throwaway servers for tests. Every function here fails the running test on an error.

#ifndef PGBARGE_TESTS_HARNESS_CLUSTERS_H_
#define PGBARGE_TESTS_HARNESS_CLUSTERS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lib/sandbox/cluster.h"

namespace pgbarge::test {

using Settings = std::map<std::string, std::string>;

// Start a new cluster, with the programs in $PGBARGE_SOURCE_BIN or $PGBARGE_TARGET_BIN where those
// are set. Only a source has wal_level = logical, and it streams any transaction above 1 MB.
std::unique_ptr<sandbox::Cluster> NewSourceCluster(Settings settings = {});
std::unique_ptr<sandbox::Cluster> NewTargetCluster(Settings settings = {},
                                                   absl::string_view preload = {});

// The default clusters, which start on first use and are shared by the tests of one process.
sandbox::Cluster& SourceCluster();
sandbox::Cluster& TargetCluster();
// A target that caches only 2 MB, and works with support::SlowDisk.
sandbox::Cluster& SmallTargetCluster();

// Runs a shell script in the cluster's directory, as the server's user. The files are in "data".
void RunBeside(const sandbox::Cluster& cluster, const std::string& script);

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_CLUSTERS_H_
