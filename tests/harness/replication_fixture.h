// The fixture of most server tests: two databases, and pgbarge between them.
#ifndef PGBARGE_TESTS_HARNESS_REPLICATION_FIXTURE_H_
#define PGBARGE_TESTS_HARNESS_REPLICATION_FIXTURE_H_

#include <memory>
#include <string>
#include <vector>

#include "lib/base/testing.h"
#include "tests/harness/database.h"
#include "tests/harness/program.h"

namespace pgbarge::test {

using Flags = std::vector<std::string>;
using StopMode = sandbox::Cluster::StopMode;

inline constexpr const char* kNoCopy = "--copy-data=false";
inline constexpr const char* kNoDdl = "--ddl=off";

Flags With(Flags flags, const Flags& more);

// Matches a string that has each of the texts in it.
template <typename... Texts>
auto Names(const Texts&... texts) {
  return ::testing::AllOf(::testing::HasSubstr(texts)...);
}

// A source database, a target database, and `pgbarge replicate` between them, under its default
// slot.
class Replication {
 public:
  explicit Replication(const std::string& source_options = "",
                       const std::string& target_options = "")
      : source(SourceCluster(), source_options), target(TargetCluster(), target_options) {}
  Replication(sandbox::Cluster& source_cluster, sandbox::Cluster& target_cluster)
      : source(source_cluster), target(target_cluster) {}

  // Runs another command between the two, expects `exit_code`, and returns the output.
  std::string Command(const std::string& command, const Flags& flags = {}, int exit_code = 0) const;
  std::unique_ptr<Program> Start(const Flags& flags = {}) const;
  // Runs with --endpos=now, expects `exit_code`, and returns the output.
  std::string CatchUp(const Flags& flags = {}, int exit_code = 0) const;
  void Both(const std::string& sql);
  // Runs `sql` on both sides, and starts replication from there.
  void Attach(const std::string& sql = "", const Flags& flags = {});
  // Starts replicating, and waits until the stream is open.
  std::unique_ptr<Program> Follow(const Flags& flags = {});
  // Waits until `program` has applied all that the source has committed.
  void WaitUntilApplied(Program& program);

  // Gives the target's tables to a new role, and each a CHECK that fails under any other role. So
  // pgbarge has to write them all as their owner.
  void GiveTargetTablesToAnOwner();

  // Expects that every table has the same rows on both sides, and that no conflict was recorded.
  void ExpectEqual();
  // Lists what pgbarge has left: publications and slots on the source, and schema pgbarge on the
  // target.
  std::string Traces();

  Database source;
  Database target;
};

class ReplicationTest : public ::testing::Test, public Replication {
 protected:
  using Replication::Replication;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_REPLICATION_FIXTURE_H_
