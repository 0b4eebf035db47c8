#include "bench/cutover/switch_under_load.h"

#include <filesystem>
#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sandbox/pgbouncer.h"
#include "nlohmann/json.hpp"
#include "tests/support/process.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kSwitched = "switched";
constexpr int kClients = 16;

// A row that is lost leaves the counter too high, and one that is doubled too low.
constexpr const char* kCountedTableSql = R"(
    CREATE TABLE t%1$d (id bigserial PRIMARY KEY, a bigserial, b bigserial, c bigserial, d bigserial, n int);
    INSERT INTO t%1$d (n) VALUES (0))";
constexpr const char* kScript = R"(\set t random(1, %d)
BEGIN;
INSERT INTO t:t DEFAULT VALUES;
UPDATE t:t SET n = n + 1 WHERE id = 1;
COMMIT;
)";

absl::StatusOr<uint64_t> CountTransactions(pg::Connection& database, uint64_t tables) {
  uint64_t count = 0;
  for (uint64_t table = 1; table <= tables; ++table) {
    ASSIGN_OR_RETURN(const pg::Result rows,
                     database.Execute(absl::StrCat("SELECT count(*) - 1, sum(n) FROM t", table)));
    if (rows.front().Int(0) != rows.front().Int(1))
      return absl::DataLossError(absl::StrCat("table t", table, " has a part of a transaction"));
    count += rows.front().Int(0);
  }
  return count;
}

// Returns the latency of each transaction, which is the third field of its line, and removes the
// log.
std::vector<absl::Duration> TakeLatencies(const std::string& path) {
  std::vector<absl::Duration> latencies;
  std::ifstream log(path);
  int64_t field = 0;
  for (std::string rest; log >> field >> field >> field && std::getline(log, rest);)
    latencies.push_back(absl::Microseconds(field));
  std::filesystem::remove(path);
  return latencies;
}

absl::Status WaitForRow(pg::Connection& database, const std::string& query,
                        support::Process& process) {
  while (true) {
    const absl::StatusOr<pg::Result> rows = database.Execute(query);
    if (rows.ok() && !rows->empty()) return absl::OkStatus();
    if (process.HasEnded())
      return absl::UnknownError("a program has ended early:\n" + process.Output());
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(50), database.stop()));
  }
}

}  // namespace

absl::StatusOr<SwitchResult> SwitchUnderLoad(const sandbox::ClusterPair& servers,
                                             const SwitchLoad& load, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source,
                   sandbox::CreateDatabase(*servers.source, kSwitched, stop));
  ASSIGN_OR_RETURN(pg::Connection target,
                   sandbox::CreateDatabase(*servers.target, kSwitched, stop));
  for (uint64_t table = 1; table <= load.tables; ++table) {
    RETURN_IF_ERROR(source.Run(absl::StrFormat(kCountedTableSql, table)));
  }
  ASSIGN_OR_RETURN(const auto pooler,
                   sandbox::PgBouncer::Start(*servers.source, kSwitched, kClients));
  const auto pgbarge = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), load.pgbarge);
    return support::Process::Start(arguments, {"PGBARGE_SOURCE=" + servers.source->Uri(kSwitched),
                                               "PGBARGE_TARGET=" + servers.target->Uri(kSwitched)});
  };
  ASSIGN_OR_RETURN(support::Process replicate,
                   pgbarge({"replicate", "--pg-dump=" + servers.bin_directory}));
  RETURN_IF_ERROR(
      WaitForRow(target, "SELECT FROM pgbarge.replications WHERE is_copied", replicate));

  const std::string prefix = servers.source->directory() + "/pgbench";
  std::ofstream(prefix + ".sql") << absl::StreamFormat(kScript, load.tables);
  ASSIGN_OR_RETURN(
      support::Process pgbench,
      support::Process::Start(
          {servers.bin_directory + "/pgbench", "--no-vacuum", absl::StrCat("--client=", kClients),
           absl::StrCat("--rate=", load.rate),
           absl::StrCat("--time=", absl::ToInt64Seconds(load.time)), "--file=" + prefix + ".sql",
           "--log", "--log-prefix=" + prefix, pooler->Uri()},
          {}));
  RETURN_IF_ERROR(WaitForRow(target, "SELECT FROM t1 WHERE n > 3", pgbench));
  ASSIGN_OR_RETURN(
      support::Process cutover,
      pgbarge({"cutover", "--json", "--pgbouncer=" + pooler->AdminUri(),
               "--switch-command=" + pooler->CommandToPointAt(*servers.target, kSwitched)}));
  RETURN_IF_ERROR(cutover.Wait(stop).status());
  RETURN_IF_ERROR(pgbench.Wait(stop).status());
  RETURN_IF_ERROR(replicate.Terminate());

  const std::string output = cutover.Output();
  const auto report = nlohmann::json::parse(output.substr(output.find("{\n")));
  const std::vector<absl::Duration> latencies =
      TakeLatencies(absl::StrCat(prefix, ".", pgbench.pid()));
  ASSIGN_OR_RETURN(const uint64_t on_source, CountTransactions(source, load.tables));
  ASSIGN_OR_RETURN(const uint64_t all, CountTransactions(target, load.tables));
  if (all != latencies.size()) {
    return absl::DataLossError(absl::StrFormat(
        "pgbench has committed %d transactions, and the target has %d", latencies.size(), all));
  }
  if (all == on_source) return Refusal("pgbench had ended before the switch", "Raise --seconds.");
  ASSIGN_OR_RETURN(support::Process drop, pgbarge({"drop"}));
  RETURN_IF_ERROR(drop.Wait(stop).status());
  return SwitchResult{on_source, all - on_source,
                      absl::Seconds(report["pause_seconds"].get<double>()),
                      *absl::c_max_element(latencies)};
}

}  // namespace pgbarge::bench
