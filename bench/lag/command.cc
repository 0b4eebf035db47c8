#include <iostream>

#include "absl/strings/str_format.h"
#include "bench/catchup/server_flags.h"
#include "bench/commands.h"
#include "bench/harness/flags.h"
#include "bench/harness/result_files.h"
#include "bench/harness/statistics.h"
#include "bench/lag/lag.h"
#include "cmd/cli/flags.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_string(rates, "0,500,2000", "pgbench's transactions per second, separated by commas.");

namespace pgbarge::bench {
namespace {

absl::StatusOr<std::vector<uint64_t>> RatesFromFlags() {
  std::vector<uint64_t> rates;
  for (const std::string& rate : cli::SplitList(FLAGS_rates)) {
    ASSIGN_OR_RETURN(rates.emplace_back(), Annotate(ParseCount(rate), "--rates"));
  }
  if (rates.empty()) return absl::InvalidArgumentError("--rates: give some, as in 0,500,2000");
  return rates;
}

absl::Status RunLag(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> rates, RatesFromFlags());
  ASSIGN_OR_RETURN(const std::vector<Runner> runners,
                   RunnersFromFlags(static_cast<size_t>(Runner::Kind::kPgbarge) + 1));
  RETURN_IF_ERROR(CheckWritable(FLAGS_json));
  ASSIGN_OR_RETURN(OpenServers open, ServersFromFlags(2 * kKiB * kMiB, stop));
  std::cout << open.caption << std::endl;
  ASSIGN_OR_RETURN(
      const std::vector<LagResult> results,
      MeasureLag(open.servers, runners, rates, absl::Seconds(FLAGS_seconds), FLAGS_runs));

  std::cout << absl::StreamFormat("\n%-32s%10s%8s%9s%9s%9s%9s\n", "Lag, ms", "pgbench/s", "probes",
                                  "median", "90%", "99%", "most");
  for (const LagResult& result : results) {
    const auto at = [&](double share) { return Percentile(result.milliseconds, share); };
    std::cout << absl::StreamFormat("%-32s%10.0f%8d%9.2f%9.2f%9.2f%9.2f\n", result.runner.Label(),
                                    result.reached_rate, result.milliseconds.size(), at(0.5),
                                    at(0.9), at(0.99), at(1));
    open.report["lag"].push_back({{"name", result.runner.name()},
                                  {"far", result.runner.far_name()},
                                  {"rate", result.rate},
                                  {"reached_rate", result.reached_rate},
                                  {"probes", result.milliseconds.size()},
                                  {"p50_ms", at(0.5)},
                                  {"p90_ms", at(0.9)},
                                  {"p99_ms", at(0.99)},
                                  {"max_ms", at(1)}});
  }
  std::cout << "\nEvery target equals the source.\n";
  return WriteResult(FLAGS_json, JsonText(open.report));
}

}  // namespace

cli::Command LagCommand() {
  return {.name = "lag",
          .headline = "Lag percentiles under steady load, beside the built-in subscriber.",
          .summary =
              "Lets each runner follow a source on which pgbench runs at a steady rate, and times "
              "probes from their insert on the source to their commit on the target.",
          .example = "pgbarge-bench lag --rates=0,2000 --seconds=10",
          .flags = WithServerFlags(
              {{"rates", "LIST"},
               {"seconds", "COUNT"},
               {"runners", "LIST", "All, or some of stock, tuned, row-by-row and pgbarge.",
                "tuned,pgbarge"}}),
          .run = [](const std::stop_token& stop) { return FailIfStopped(RunLag(stop), stop); }};
}

}  // namespace pgbarge::bench
