// A throwaway PgBouncer, for the demo, tests and benchmarks.
#ifndef PGBARGE_LIB_SANDBOX_PGBOUNCER_H_
#define PGBARGE_LIB_SANDBOX_PGBOUNCER_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "lib/sandbox/cluster.h"

namespace pgbarge::sandbox {

// A PgBouncer in transaction mode, on a socket in a cluster's directory. It hands out its server
// connections in turn, and accepts the start-up parameters that 1.23 and later do. It ends with
// this object, or with the thread that has started it.
class PgBouncer {
 public:
  static bool IsInstalled();

  static absl::StatusOr<std::unique_ptr<PgBouncer>> Start(const Cluster& cluster,
                                                          const std::string& database,
                                                          int pool_size);

  PgBouncer(const PgBouncer&) = delete;
  PgBouncer& operator=(const PgBouncer&) = delete;
  ~PgBouncer();

  std::string Uri() const { return "dbname=pooled user=postgres port=6432 host=" + directory_; }
  std::string AdminUri() const {
    return "dbname=pgbouncer user=postgres port=6432 host=" + directory_;
  }
  std::string file() const { return directory_ + "/pgbouncer.ini"; }

  // Returns a shell command that points its file at another database.
  std::string CommandToPointAt(const Cluster& cluster, const std::string& database) const;

 private:
  PgBouncer(std::string directory, int pool_size)
      : directory_(std::move(directory)), pool_size_(pool_size) {}

  void WriteSettings(const std::string& path, const Cluster& cluster,
                     const std::string& database) const;

  std::string directory_;
  int pool_size_;
  pid_t pid_ = 0;
};

}  // namespace pgbarge::sandbox

#endif  // PGBARGE_LIB_SANDBOX_PGBOUNCER_H_
