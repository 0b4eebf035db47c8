// One replica of the benchmark's source database, fed by pgbarge or by a subscription.
#ifndef PGBARGE_BENCH_CATCHUP_REPLICA_H_
#define PGBARGE_BENCH_CATCHUP_REPLICA_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "bench/catchup/runner.h"
#include "bench/catchup/source_database.h"
#include "tests/support/delay_proxy.h"

namespace pgbarge::bench {

// One runner's slot and target database, which are dropped with this object.
class Replica {
 public:
  // Leaves the runner set up, and not running. `database` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Replica>> Create(SourceDatabase& database, Runner runner);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  const std::string& slot() const { return database_->name(); }
  pg::Connection& target() { return *target_; }
  // The addresses of the two servers, through the delaying proxy if the runner has one.
  const Address& source_address() const { return source_address_; }
  const Address& target_address() const { return target_address_; }

  // CatchUp() and Follow() work only for subscriptions and pgbarge.

  // Starts the runner, and times it up to the last commit, which puts a row into table `mark`.
  absl::StatusOr<support::Cost> CatchUp(const std::string& mark);
  // Has the runner follow the source until `meanwhile` returns.
  absl::Status Follow(absl::FunctionRef<absl::Status()> meanwhile);

 private:
  Replica(SourceDatabase& database, Runner runner) : source_database_(database), runner_(runner) {}
  absl::Status Subscribe();
  absl::Status AdoptSlot();
  absl::StatusOr<support::Process> StartPgbarge(std::vector<std::string> arguments) const;
  absl::StatusOr<support::Cost> RunToMark(const std::string& mark, absl::Time& end);

  SourceDatabase& source_database_;
  Runner runner_;
  std::unique_ptr<ScratchDatabase> database_;
  std::unique_ptr<support::DelayProxy> proxy_;
  std::optional<pg::Connection> target_;
  Address source_address_;
  Address target_address_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_REPLICA_H_
