// Throwaway PostgreSQL clusters, for the demo, tests and benchmarks.
#ifndef PGBARGE_LIB_SANDBOX_CLUSTER_H_
#define PGBARGE_LIB_SANDBOX_CLUSTER_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/base/file_descriptor.h"

namespace pgbarge::sandbox {

struct ClusterOptions {
  // Where initdb and pg_ctl are. Empty means $PGBARGE_PG_BIN, or else the first found in $PATH, or
  // else Debian's newest.
  std::string bin_directory;
  std::map<std::string, std::string> settings;  // For postgresql.conf.
  absl::string_view preload;  // If set, the bytes of a shared library for the server's LD_PRELOAD.
};

// Where clusters are made: $TMPDIR, or else /tmp.
std::string TemporaryDirectory();

// A running server in a temporary directory, on a free loopback port, behind a random password.
// Started by root, it runs as user postgres, or else nobody.
//
// It is stopped and removed with this object, or when this process ends in any way, even by
// SIGKILL.
class Cluster {
 public:
  enum class StopMode { kFast, kCrash };

  static absl::StatusOr<std::unique_ptr<Cluster>> Create(const ClusterOptions& options);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  // Stop() and Start() wait until the server has stopped or started.
  absl::Status Stop(StopMode mode);
  absl::Status Start();

  // A connection URI for the superuser.
  std::string Uri(absl::string_view database = "postgres") const;
  int port() const { return port_; }
  const std::string& password() const { return password_; }
  const std::string& directory() const { return directory_; }
  std::string Log() const;

 private:
  Cluster() = default;
  absl::Status StartKeeper(const std::string& bin_directory);
  absl::Status Configure(std::map<std::string, std::string> settings);
  absl::Status Ask(absl::string_view request);

  std::string directory_;
  std::string password_;
  int port_ = 0;
  pid_t keeper_ = -1;
  FileDescriptor keeper_socket_;
};

// Returns a port on loopback that nothing listens on now.
absl::StatusOr<int> FreePort();

}  // namespace pgbarge::sandbox

#endif  // PGBARGE_LIB_SANDBOX_CLUSTER_H_
