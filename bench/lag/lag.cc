#include "bench/lag/lag.h"

#include <future>
#include <regex>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "bench/catchup/replica.h"
#include "bench/catchup/workloads.h"
#include "bench/harness/progress.h"
#include "bench/harness/statistics.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::bench {
namespace {

constexpr uint64_t kScale = 4;
// Prime, so that it does not keep step with a runner's timers.
constexpr absl::Duration kProbeInterval = absl::Milliseconds(13);
constexpr absl::Duration kMaxSilence = absl::Minutes(2);

// A constraint, as a trigger would change how the row is applied.
constexpr const char* kProbeSql = R"(
    CREATE TABLE probe (sent bigint PRIMARY KEY CHECK (pg_notify('probe', sent::text) IS NOT NULL));)";

int64_t Clock() { return absl::ToUnixMicros(MonotonicNow()); }

absl::StatusOr<int64_t> SendProbe(pg::Connection& source) {
  const int64_t now = Clock();
  RETURN_IF_ERROR(source.Run(absl::StrFormat("INSERT INTO probe VALUES (%d)", now)));
  return now;
}

// Returns the lag of each probe that arrives, up to the first that was sent at or after `last`.
absl::StatusOr<std::vector<double>> ReceiveProbes(pg::Connection& target, int64_t last) {
  std::vector<double> milliseconds;
  absl::Time deadline = MonotonicNow() + kMaxSilence;
  for (int64_t sent = 0; sent < last;) {
    if (MonotonicNow() >= deadline) {
      return absl::DeadlineExceededError("nothing has reached the target for two minutes");
    }
    RETURN_IF_ERROR(target.ReceiveInput(kMaxSilence).status());
    for (const std::string& payload : target.TakeNotifications()) {
      if (!absl::SimpleAtoi(payload, &sent)) continue;
      milliseconds.push_back(static_cast<double>(Clock() - sent) / 1000);
      deadline = MonotonicNow() + kMaxSilence;
    }
  }
  return milliseconds;
}

absl::Status WaitUntilCaughtUp(SourceDatabase& database, pg::Connection& listener) {
  ASSIGN_OR_RETURN(const int64_t sent, SendProbe(database.source()));
  return ReceiveProbes(listener, sent).status();
}

absl::Status SendProbes(pg::Connection& source, int64_t last) {
  for (int64_t sent = 0; sent < last;) {
    RETURN_IF_ERROR(Sleep(kProbeInterval, source.stop()));
    ASSIGN_OR_RETURN(sent, SendProbe(source));
  }
  return absl::OkStatus();
}

// Returns the rate that it reached.
absl::StatusOr<double> RunPgbench(const SourceDatabase& database, uint64_t rate,
                                  absl::Duration time) {
  if (rate == 0) return 0;
  ASSIGN_OR_RETURN(const std::string report,
                   database.RunClient({"pgbench", "--no-vacuum", "--client=4",
                                       "--protocol=prepared", absl::StrCat("--rate=", rate),
                                       absl::StrCat("--time=", absl::ToInt64Seconds(time))},
                                      "", database.servers().stop));
  std::smatch match;
  if (std::regex_search(report, match, std::regex(R"(tps = (\d+))"))) return std::stod(match[1]);
  return absl::UnknownError("pgbench did not report its rate:\n" + report);
}

absl::Status Probe(SourceDatabase& database, pg::Connection& listener, absl::Duration time,
                   int runs, LagResult& result) {
  RETURN_IF_ERROR(WaitUntilCaughtUp(database, listener));
  const int64_t last = Clock() + absl::ToInt64Microseconds(time);
  auto load =
      std::async(std::launch::async, [&] { return RunPgbench(database, result.rate, time); });
  auto lags = std::async(std::launch::async, [&] { return ReceiveProbes(listener, last); });
  RETURN_IF_ERROR(SendProbes(database.source(), last));
  ASSIGN_OR_RETURN(const std::vector<double> milliseconds, lags.get());
  result.milliseconds.insert(result.milliseconds.end(), milliseconds.begin(), milliseconds.end());
  ASSIGN_OR_RETURN(const double rate, load.get());
  result.reached_rate += rate / runs;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<LagResult>> MeasureLag(const Servers& servers,
                                                  const std::vector<Runner>& runners,
                                                  const std::vector<uint64_t>& rates,
                                                  absl::Duration duration, int runs) {
  ASSIGN_OR_RETURN(const auto database,
                   SourceDatabase::Create(servers, BankSchema(kScale) + kProbeSql));
  std::vector<std::unique_ptr<Replica>> replicas;
  for (const Runner runner : runners) {
    ASSIGN_OR_RETURN(replicas.emplace_back(), Replica::Create(*database, runner));
    RETURN_IF_ERROR(replicas.back()->target().Run("LISTEN probe"));
  }
  std::vector<LagResult> results;
  for (const uint64_t rate : rates) {
    for (const Runner runner : runners) results.push_back({.runner = runner, .rate = rate});
  }
  const size_t total = runs * results.size();
  for (size_t i = 0; i < total; ++i) {
    LagResult& result = results[i % results.size()];
    Replica& replica = *replicas[i % replicas.size()];
    RETURN_IF_ERROR(ShowProgress(
        absl::StrFormat("%d of %d: %s, at %d/s", i + 1, total, result.runner.Label(), result.rate),
        [&]() -> absl::StatusOr<std::string> {
          RETURN_IF_ERROR(replica.Follow(
              [&] { return Probe(*database, replica.target(), duration, runs, result); }));
          return absl::StrFormat("%.2f ms", Median(result.milliseconds));
        }));
  }
  for (const std::unique_ptr<Replica>& replica : replicas) {
    RETURN_IF_ERROR(
        replica->Follow([&] { return WaitUntilCaughtUp(*database, replica->target()); }));
    RETURN_IF_ERROR(sandbox::CheckSameRows(database->source(), replica->target()));
  }
  return results;
}

}  // namespace pgbarge::bench
