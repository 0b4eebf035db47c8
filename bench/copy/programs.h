// The programs that the copy benchmark compares: pgbarge, pgcopydb, and pg_dump with pg_restore.
#ifndef PGBARGE_BENCH_COPY_PROGRAMS_H_
#define PGBARGE_BENCH_COPY_PROGRAMS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/sandbox/cluster_pair.h"
#include "tests/support/process.h"

namespace pgbarge::bench {

// Runs pgbarge and its peers, from kDatabase on the source to kDatabase on the target. Passwords
// reach them through a file, as pgcopydb would put a URI's on pg_dump's command line.
class Programs {
 public:
  static constexpr const char* kDatabase = "bench";

  struct Options {
    std::string pgbarge;
    std::vector<std::string> pgbarge_flags;  // Each command takes those that it knows.
    std::string pgcopydb;                    // Empty if it is not to be run.
    bool verbose = false;                    // Repeats what they print.
  };

  // `servers` must outlive the result.
  static absl::StatusOr<Programs> Create(const sandbox::ClusterPair& servers, Options options);

  absl::StatusOr<support::Process> StartPgbarge(std::vector<std::string> arguments) const;
  absl::StatusOr<support::Cost> Pgbarge(std::vector<std::string> arguments) const;
  absl::StatusOr<support::Cost> Pgcopydb() const;
  absl::StatusOr<support::Cost> DumpAndRestore() const;

  const sandbox::ClusterPair& servers() const { return *servers_; }
  bool has_pgcopydb() const { return !options_.pgcopydb.empty(); }

 private:
  Programs(const sandbox::ClusterPair& servers, Options options);
  std::string ScratchPath(absl::string_view name) const;
  absl::StatusOr<support::Cost> Finish(absl::StatusOr<support::Process> process) const;

  const sandbox::ClusterPair* servers_;
  Options options_;
  std::string source_;
  std::string target_;
  std::vector<std::string> environment_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_COPY_PROGRAMS_H_
