#include "bench/catchup/comparison.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "bench/catchup/prepared_batches.h"
#include "bench/catchup/replica.h"
#include "bench/catchup/source_limits.h"
#include "bench/harness/progress.h"
#include "bench/harness/statistics.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sandbox/cluster_pair.h"
#include "lib/sandbox/digest.h"
#include "lib/source/slots.h"
#include "tests/support/slow_disk.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kMark = "pgbarge_bench_mark";
constexpr uint64_t kScriptClients = 4;

class Backlog {
 public:
  Backlog(SourceDatabase& database, const Workload& workload)
      : source_database_(database), workload_(workload) {}

  absl::Status WriteBacklog(Comparison& result) {
    pg::Connection& source = source_database_.source();
    ASSIGN_OR_RETURN(result.backlog_wal,
                     source_database_.source_wal().Measure([&] { return Write(); }));
    backlog_bytes_ = result.backlog_wal.bytes;
    // Reading the rows sets their hint bits, which no runner should have to pay for.
    ASSIGN_OR_RETURN(expected_, sandbox::DigestTables(source, hashing()));
    RETURN_IF_ERROR(source.Run("CHECKPOINT"));
    ASSIGN_OR_RETURN(end_, source::CurrentWalLsn(source));
    result.changes = workload_.changes;
    if (result.changes > 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(result.changes, source_database_.CountChanges());
    // One is the mark.
    return --result.changes > 0 ? absl::OkStatus()
                                : absl::InvalidArgumentError("the script changes no rows");
  }

  absl::StatusOr<RunResult> TimeCatchUp(Runner runner) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Replica> replica,
                     Replica::Create(source_database_, runner));
    std::optional<PreparedBatches> batches;
    if (runner.kind == Runner::Kind::kLoad) {
      ASSIGN_OR_RETURN(batches, PreparedBatches::Prepare(workload_, replica->target()));
    }
    RETURN_IF_ERROR(replica->target().Run("CHECKPOINT"));
    RunResult result;
    ASSIGN_OR_RETURN(result.target_wal, source_database_.target_wal().Measure([&] {
      std::optional<support::SlowDisk> slow_disk;
      if (const auto* cluster = source_database_.servers().slow_target) slow_disk.emplace(*cluster);
      ASSIGN_OR_RETURN(const Lsn before, source_database_.source_wal().Position());
      ASSIGN_OR_RETURN(result.cost, runner.is_subscription() || runner.is_pgbarge()
                                        ? replica->CatchUp(kMark)
                                        : TimeLimit(runner, *replica, batches));
      ASSIGN_OR_RETURN(const Lsn after, source_database_.source_wal().Position());
      result.source_wal_bytes = backlog_bytes_ + source::BytesBetween(before, after);
      return absl::OkStatus();
    }));
    if (runner.has_target()) {
      RETURN_IF_ERROR(sandbox::CheckRows(expected_, replica->target(), hashing()));
    }
    return result;
  }

 private:
  // A user's tables may have any types.
  sandbox::Hashing hashing() const {
    return workload_.script.empty() ? sandbox::Hashing::kOfValues : sandbox::Hashing::kOfText;
  }

  static absl::Status Mark(pg::Connection& server) {
    return server.Run(absl::StrFormat("INSERT INTO %s VALUES (true)", kMark));
  }

  absl::Status Write() {
    pg::Connection& source = source_database_.source();
    RETURN_IF_ERROR(source.Run("SET synchronous_commit = off"));
    if (!workload_.script.empty()) {
      const uint64_t clients = workload_.script_runs % kScriptClients == 0 ? kScriptClients : 1;
      RETURN_IF_ERROR(
          source_database_
              .RunClient({"pgbench", "--no-vacuum", "--file=-", absl::StrCat("--client=", clients),
                          absl::StrCat("--scale=", workload_.script_scale),
                          absl::StrCat("--transactions=", workload_.script_runs / clients)},
                         workload_.script, source.stop())
              .status());
    } else if (!workload_.transactions.empty()) {
      RETURN_IF_ERROR(source.Run(workload_.transactions));
    } else {
      ASSIGN_OR_RETURN(PreparedBatches batches, PreparedBatches::Prepare(workload_, source));
      RETURN_IF_ERROR(batches.Load(source));
    }
    return Mark(source);
  }

  absl::StatusOr<support::Cost> TimeLimit(Runner runner, Replica& replica,
                                          std::optional<PreparedBatches>& batches) {
    const absl::Time start = MonotonicNow();
    const std::stop_token& stop = source_database_.servers().stop;
    if (batches) {
      RETURN_IF_ERROR(batches->Load(replica.target()));
      RETURN_IF_ERROR(Mark(replica.target()));
    } else if (runner.kind == Runner::Kind::kSendInTwo) {
      RETURN_IF_ERROR(ReadFromTwoSenders(replica, end_, stop));
    } else {
      RETURN_IF_ERROR(runner.kind == Runner::Kind::kSend ? ReadFromSender(replica, end_, stop)
                                                         : ReadThroughSql(replica, end_, stop));
    }
    return support::Cost{.time = MonotonicNow() - start};
  }

  SourceDatabase& source_database_;
  const Workload& workload_;
  std::map<std::string, std::string> expected_;
  uint64_t backlog_bytes_ = 0;
  Lsn end_;
};

}  // namespace

double RunnerResults::Seconds(double share) const {
  std::vector<double> seconds;
  seconds.reserve(results.size());
  for (const RunResult& result : results)
    seconds.push_back(absl::ToDoubleSeconds(result.cost.time));
  return Percentile(std::move(seconds), share);
}

double RunnerResults::StartUpSeconds() const {
  std::vector<double> seconds;
  seconds.reserve(results.size());
  for (const RunResult& result : results)
    seconds.push_back(absl::ToDoubleSeconds(result.cost.start_up));
  return Median(std::move(seconds));
}

uint64_t RunnerResults::PeakMemoryBytes() const {
  uint64_t most = 0;
  for (const RunResult& result : results) most = std::max(most, result.cost.peak_memory_bytes);
  return most;
}

const RunResult& RunnerResults::TypicalRun() const {
  std::multimap<uint64_t, const RunResult*> by_wal;
  for (const RunResult& result : results) by_wal.emplace(result.target_wal.bytes, &result);
  return *std::next(by_wal.begin(), std::ssize(by_wal) / 2)->second;
}

const RunnerResults& Comparison::Baseline() const {
  const auto tuned = absl::c_find_if(entries, [](const RunnerResults& entry) {
    return entry.runner.kind == Runner::Kind::kTuned;
  });
  return tuned == entries.end() ? entries.front() : *tuned;
}

double Comparison::SpeedUp(const RunnerResults& entry) const {
  return Baseline().Seconds() / entry.Seconds();
}

absl::StatusOr<Comparison> RunComparison(const Servers& servers, const Workload& workload,
                                         const std::vector<Runner>& runners, int runs) {
  Comparison result = {.name = workload.name, .title = workload.title};
  std::unique_ptr<SourceDatabase> database;
  std::optional<Backlog> backlog;
  RETURN_IF_ERROR(ShowProgress("writing the backlog", [&]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(database, SourceDatabase::Create(
                                   servers, absl::StrFormat("CREATE TABLE %s (done bool);\n%s",
                                                            kMark, workload.schema)));
    RETURN_IF_ERROR(backlog.emplace(*database, workload).WriteBacklog(result));
    return FormatByteSize(result.backlog_wal.bytes) + " of WAL";
  }));
  for (const Runner runner : runners) result.entries.push_back({.runner = runner});

  const size_t total = runs * runners.size();
  for (size_t i = 0; i < total; ++i) {
    // From the last, so that it is not a subscription that finds the caches cold.
    RunnerResults& entry = result.entries[(total - 1 - i) % runners.size()];
    const std::string label = entry.runner.Label();
    RETURN_IF_ERROR(ShowProgress(
        absl::StrFormat("%d of %d: %s", i + 1, total, label), [&]() -> absl::StatusOr<std::string> {
          ASSIGN_OR_RETURN(const RunResult run,
                           Annotate(backlog->TimeCatchUp(entry.runner), label));
          entry.results.push_back(run);
          return absl::StrFormat("%.2f s", absl::ToDoubleSeconds(run.cost.time));
        }));
  }
  return result;
}

}  // namespace pgbarge::bench
