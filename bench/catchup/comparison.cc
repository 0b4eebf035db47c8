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

namespace pgbarge::bench {
namespace {

constexpr const char* kMark = "pgbarge_bench_mark";
constexpr uint64_t kScriptClients = 4;

class Course {
 public:
  Course(Stage& stage, const Workload& workload) : stage_(stage), workload_(workload) {}

  absl::Status WriteBacklog(RaceResult& result) {
    pg::Connection& source = stage_.source();
    ASSIGN_OR_RETURN(result.backlog_wal, stage_.source_wal().Measure([&] { return Write(); }));
    backlog_bytes_ = result.backlog_wal.bytes;
    // Reading the rows sets their hint bits, which no runner should have to pay for.
    ASSIGN_OR_RETURN(expected_, sandbox::DigestTables(source, hashing()));
    RETURN_IF_ERROR(source.Run("CHECKPOINT"));
    ASSIGN_OR_RETURN(end_, source::CurrentWalLsn(source));
    result.changes = workload_.changes;
    if (result.changes > 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(result.changes, stage_.CountChanges());
    // One is the mark.
    return --result.changes > 0 ? absl::OkStatus()
                                : absl::InvalidArgumentError("the script changes no rows");
  }

  absl::StatusOr<Turn> TakeTurn(Runner runner) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Link> link, Link::Create(stage_, runner));
    std::optional<PreparedBatches> batches;
    if (runner.kind == Runner::Kind::kLoad) {
      ASSIGN_OR_RETURN(batches, PreparedBatches::Prepare(workload_, link->target()));
    }
    RETURN_IF_ERROR(link->target().Run("CHECKPOINT"));
    Turn turn;
    ASSIGN_OR_RETURN(turn.target_wal, stage_.target_wal().Measure([&] {
      ASSIGN_OR_RETURN(const Lsn before, stage_.source_wal().Position());
      ASSIGN_OR_RETURN(turn.cost, runner.is_subscription() || runner.is_pgbarge()
                                      ? link->CatchUp(kMark)
                                      : TimeLimit(runner, *link, batches));
      ASSIGN_OR_RETURN(const Lsn after, stage_.source_wal().Position());
      turn.source_wal_bytes = backlog_bytes_ + source::BytesBetween(before, after);
      return absl::OkStatus();
    }));
    if (runner.has_target()) {
      RETURN_IF_ERROR(sandbox::CheckRows(expected_, link->target(), hashing()));
    }
    return turn;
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
    pg::Connection& source = stage_.source();
    RETURN_IF_ERROR(source.Run("SET synchronous_commit = off"));
    if (!workload_.script.empty()) {
      const uint64_t clients = workload_.script_runs % kScriptClients == 0 ? kScriptClients : 1;
      RETURN_IF_ERROR(
          stage_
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

  absl::StatusOr<Cost> TimeLimit(Runner runner, Link& link,
                                 std::optional<PreparedBatches>& batches) {
    const absl::Time start = MonotonicNow();
    const std::stop_token& stop = stage_.venue().stop;
    if (batches) {
      RETURN_IF_ERROR(batches->Load(link.target()));
      RETURN_IF_ERROR(Mark(link.target()));
    } else {
      RETURN_IF_ERROR(runner.kind == Runner::Kind::kSend ? ReadFromSender(link, end_, stop)
                                                         : ReadThroughSql(link, end_, stop));
    }
    return Cost{.time = MonotonicNow() - start};
  }

  Stage& stage_;
  const Workload& workload_;
  std::map<std::string, std::string> expected_;
  uint64_t backlog_bytes_ = 0;
  Lsn end_;
};

}  // namespace

double Entry::Seconds(double share) const {
  std::vector<double> seconds;
  seconds.reserve(turns.size());
  for (const Turn& turn : turns) seconds.push_back(absl::ToDoubleSeconds(turn.cost.time));
  return Percentile(std::move(seconds), share);
}

double Entry::StartUpSeconds() const {
  std::vector<double> seconds;
  seconds.reserve(turns.size());
  for (const Turn& turn : turns) seconds.push_back(absl::ToDoubleSeconds(turn.cost.start_up));
  return Median(std::move(seconds));
}

uint64_t Entry::PeakMemoryBytes() const {
  uint64_t most = 0;
  for (const Turn& turn : turns) most = std::max(most, turn.cost.peak_memory_bytes);
  return most;
}

const Turn& Entry::TypicalTurn() const {
  std::multimap<uint64_t, const Turn*> by_wal;
  for (const Turn& turn : turns) by_wal.emplace(turn.target_wal.bytes, &turn);
  return *std::next(by_wal.begin(), std::ssize(by_wal) / 2)->second;
}

const Entry& RaceResult::Baseline() const {
  const auto tuned = absl::c_find_if(
      entries, [](const Entry& entry) { return entry.runner.kind == Runner::Kind::kTuned; });
  return tuned == entries.end() ? entries.front() : *tuned;
}

double RaceResult::SpeedUp(const Entry& entry) const {
  return Baseline().Seconds() / entry.Seconds();
}

absl::StatusOr<RaceResult> Race(const Venue& venue, const Workload& workload,
                                const std::vector<Runner>& runners, int runs) {
  RaceResult result = {.name = workload.name, .title = workload.title};
  std::unique_ptr<Stage> stage;
  std::optional<Course> course;
  RETURN_IF_ERROR(ShowProgress("writing the backlog", [&]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(stage, Stage::Create(venue, absl::StrFormat("CREATE TABLE %s (done bool);\n%s",
                                                                 kMark, workload.schema)));
    RETURN_IF_ERROR(course.emplace(*stage, workload).WriteBacklog(result));
    return FormatByteSize(result.backlog_wal.bytes) + " of WAL";
  }));
  for (const Runner runner : runners) result.entries.push_back({.runner = runner});

  const size_t turns = runs * runners.size();
  for (size_t i = 0; i < turns; ++i) {
    // From the last, so that it is not a subscription that finds the caches cold.
    Entry& entry = result.entries[(turns - 1 - i) % runners.size()];
    const std::string label = entry.runner.Label();
    RETURN_IF_ERROR(ShowProgress(
        absl::StrFormat("%d of %d: %s", i + 1, turns, label), [&]() -> absl::StatusOr<std::string> {
          ASSIGN_OR_RETURN(const Turn turn, Annotate(course->TakeTurn(entry.runner), label));
          entry.turns.push_back(turn);
          return absl::StrFormat("%.2f s", absl::ToDoubleSeconds(turn.cost.time));
        }));
  }
  return result;
}

}  // namespace pgbarge::bench
