// The database that the catch-up and lag benchmarks replicate from.
#ifndef PGBARGE_BENCH_CATCHUP_SOURCE_DATABASE_H_
#define PGBARGE_BENCH_CATCHUP_SOURCE_DATABASE_H_

#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/catchup/wal_meter.h"
#include "bench/harness/address.h"
#include "bench/harness/scratch_database.h"
#include "lib/sandbox/cluster.h"
#include "tests/support/process.h"

namespace pgbarge::bench {

// The two servers that a benchmark runs on, and the programs that it runs. The roles are
// superusers.
struct Servers {
  Address source;
  Address target;
  std::string pgbarge;                     // The program to measure.
  std::vector<std::string> pgbarge_flags;  // For pgbarge replicate.
  std::string bin_directory;               // Is searched first for psql, pgbench and pg_dump.
  absl::Duration round_trip;               // Between the two servers.
  // If set, the target's cluster, whose disk is to be slow while a runner is timed.
  const sandbox::Cluster* slow_target = nullptr;
  std::stop_token stop;
};

// A source database with a schema and a publication of all its tables, and an equal database on the
// target's server, from which each runner gets a copy. All that it makes goes with it, and is named
// pgbarge_bench_ and a random number.
class SourceDatabase {
 public:
  static constexpr const char* kPublication = "everything";
  // Two more, each with every other table.
  static constexpr std::array<const char*, 2> kHalves = {"half_0", "half_1"};

  // `schema` is a psql script. Tables without a key get REPLICA IDENTITY FULL. `servers` must
  // outlive the result.
  static absl::StatusOr<std::unique_ptr<SourceDatabase>> Create(const Servers& servers,
                                                                const std::string& schema);

  const Servers& servers() const { return servers_; }
  pg::Connection& source() { return *source_; }
  Address source_address() const { return source_database_->address(); }
  WalMeter& source_wal() { return *source_wal_; }
  WalMeter& target_wal() { return *target_wal_; }

  // Creates a target database and a slot of the same name. Both are as of Create(), whatever has
  // been written since.
  absl::StatusOr<std::unique_ptr<ScratchDatabase>> NewTargetAndSlot();
  // Terminates the process that has `slot` in use, if there is one.
  absl::Status ReleaseSlot(const std::string& slot);
  // How many row changes the source has had since Create().
  absl::StatusOr<uint64_t> CountChanges();

  // Runs one of PostgreSQL's clients on the source, and returns its output.
  absl::StatusOr<std::string> RunClient(std::vector<std::string> arguments, absl::string_view input,
                                        const std::stop_token& stop) const;
  absl::StatusOr<support::Process> StartPgbarge(const Address& source, const Address& target,
                                                std::vector<std::string> arguments) const;

 private:
  explicit SourceDatabase(const Servers& servers);
  absl::Status MakeSource(const std::string& schema);
  absl::Status MakeOriginal();
  absl::StatusOr<WalMeter> MakeMeter(const Address& server, absl::string_view role);
  std::string SearchPath() const;

  const Servers& servers_;
  std::string name_;
  int targets_ = 0;
  std::unique_ptr<ScratchDatabase> source_database_;
  std::unique_ptr<ScratchDatabase> original_;
  std::vector<std::unique_ptr<ScratchDatabase>> meter_databases_;
  std::optional<pg::Connection> source_;
  std::optional<WalMeter> source_wal_;
  std::optional<WalMeter> target_wal_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_SOURCE_DATABASE_H_
