#include "tests/harness/clusters.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "lib/base/process.h"
#include "lib/base/testing.h"
#include "lib/pg/connection.h"
#include "tests/support/slow_disk.h"

namespace pgbarge::test {
namespace {

std::unique_ptr<sandbox::Cluster> NewCluster(const char* bin_variable, Settings settings,
                                             absl::string_view preload = {}) {
  settings.emplace("fsync", "off");
  return Must(sandbox::Cluster::Create(
      {.bin_directory = std::string(absl::NullSafeStringView(std::getenv(bin_variable))),
       .settings = std::move(settings),
       .preload = preload}));
}

}  // namespace

std::unique_ptr<sandbox::Cluster> NewSourceCluster(Settings settings) {
  settings.insert({{"wal_level", "logical"}, {"logical_decoding_work_mem", "1MB"}});
  return NewCluster("PGBARGE_SOURCE_BIN", std::move(settings));
}

std::unique_ptr<sandbox::Cluster> NewTargetCluster(Settings settings, absl::string_view preload) {
  auto cluster = NewCluster("PGBARGE_TARGET_BIN", std::move(settings), preload);
  // User types get different OIDs on the two sides, as they do in real life.
  Must(Must(pg::Connection::Open({.connection_string = cluster->Uri()}))
           .Run("CREATE TABLE shift_oids (a text PRIMARY KEY)"));
  return cluster;
}

sandbox::Cluster& SourceCluster() {
  static const auto cluster = NewSourceCluster();
  return *cluster;
}

sandbox::Cluster& TargetCluster() {
  static const auto cluster = NewTargetCluster();
  return *cluster;
}

sandbox::Cluster& SmallTargetCluster() {
  static const auto cluster =
      NewTargetCluster({{"shared_buffers", "2MB"}}, support::SlowDiskLibrary());
  return *cluster;
}

void RunBeside(const sandbox::Cluster& cluster, const std::string& script) {
  SpawnOptions options = {
      .arguments = {"/bin/sh", "-ec", "cd \"$1\"; " + script, "sh", cluster.directory()},
      .errors = STDERR_FILENO};
  if (struct stat owner = {}; geteuid() == 0 && stat(cluster.directory().c_str(), &owner) == 0) {
    options.user = {.uid = owner.st_uid, .gid = owner.st_gid};
  }
  int status = -1;
  waitpid(Must(Spawn(options)), &status, 0);
  if (status != 0) Must(absl::UnknownError("failed: " + script));
}

}  // namespace pgbarge::test
