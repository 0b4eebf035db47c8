#include <iostream>
#include <thread>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "bench/commands.h"
#include "bench/harness/flags.h"
#include "bench/harness/statistics.h"
#include "bench/outbox/workloads.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"
#include "lib/pg/connection.h"

DEFINE_int32(events, 400000, "In the backlog to dispatch.");
DEFINE_bool(fsync, true, "The server's setting.");

namespace pgbarge::bench {
namespace {

// Its lines are measured in turn, and compared with the first by their first figure.
struct ResultTable {
  std::string workload;
  std::string title;
  std::array<const char*, 2> figures;
  std::vector<std::pair<std::string, std::function<absl::StatusOr<Sampler>(const OutboxSetup&)>>>
      lines;
  int slices = 1;  // Of each run.
};

constexpr int kSlices = 10;
constexpr std::array kRateAndWal = {"events/s", "WAL B/event"};

ResultTable Publishing(int connections, bool has_new_keys = false) {
  const auto of = [=](auto make) {
    return [=](const OutboxSetup& setup) {
      return StartPublishing(setup, make(), connections, has_new_keys);
    };
  };
  return {"publish",
          absl::StrFormat("Publishing on %d connection(s), a transaction each%s", connections,
                          has_new_keys ? ", all keys new" : ""),
          kRateAndWal,
          {{"baseline", of([] { return NewBaseline({}); })},
           {"baseline, one statement", of([] { return NewBaseline({.autocommits = true}); })},
           {"pgbarge", of([] { return NewPgbarge(/*notifies=*/true); })}},
          kSlices};
}

ResultTable Dispatching(const std::string& kind, const EventBacklog& backlog) {
  const auto of = [=](auto make) {
    return [=](const OutboxSetup& setup) {
      return Sampler([=] { return MeasureDispatching(setup, *make(), backlog); });
    };
  };
  return {"dispatch",
          absl::StrFormat("Dispatching %d events, %s", backlog.events, kind),
          kRateAndWal,
          {{"baseline", of([] { return NewBaseline({}); })},
           {"pgbarge", of([] { return NewPgbarge(/*notifies=*/false); })}}};
}

ResultTable Latency(int rate) {
  const auto of = [=](auto make) {
    return [=](const OutboxSetup& setup) {
      return Sampler([=] { return MeasureLatency(setup, *make(), rate); });
    };
  };
  return {"latency",
          absl::StrFormat("From commit to handler, at %d events/s", rate),
          {"median, ms", "99%, ms"},
          {{"baseline, NOTIFY each", of([] { return NewBaseline({.notifies = true}); })},
           {"pgbarge", of([] { return NewPgbarge(/*notifies=*/true); })},
           {"pgbarge, polling", of([] { return NewPgbarge(/*notifies=*/false); })}}};
}

ResultTable Notifying(int listeners) {
  const auto of = [=](Notify notify) {
    return [=](const OutboxSetup& setup) { return StartNotifying(setup, notify, listeners); };
  };
  return {"notify",
          absl::StrFormat("Publishing on 32 connections, with %d listener(s)", listeners),
          kRateAndWal,
          {{"no NOTIFY", of(Notify::kNever)},
           {"coalesced", of(Notify::kCoalesced)},
           {"in each transaction", of(Notify::kInEachTransaction)}},
          kSlices};
}

absl::Status Measure(const ResultTable& table, const sandbox::Cluster& cluster) {
  std::cout << absl::StreamFormat("\n%s\n%-26s%12s%13s%8s%18s\n", table.title, "", table.figures[0],
                                  table.figures[1], "ratio", "middle half")
            << std::flush;
  struct Line {
    Sampler sample;
    std::vector<double> first, second, ratios;
  };
  std::vector<Line> lines(table.lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    ASSIGN_OR_RETURN(lines[i].sample,
                     table.lines[i].second({cluster, absl::StrCat("outbox", i),
                                            absl::Seconds(FLAGS_seconds) / table.slices}));
  }
  for (int run = 0; run < FLAGS_runs * table.slices; ++run) {
    for (Line& line : lines) {
      ASSIGN_OR_RETURN(const std::vector<double> figures, line.sample());
      line.first.push_back(figures[0]);
      line.second.push_back(figures[1]);
      line.ratios.push_back(figures[0] / lines[0].first.back());
    }
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    std::vector<double>& ratios = lines[i].ratios;
    absl::c_sort(ratios);
    std::cout << absl::StreamFormat(
        "%-26s%12.1f%13.1f%8.2f%18s\n", table.lines[i].first, Median(lines[i].first),
        Median(lines[i].second), Median(ratios),
        absl::StrFormat("%.2f to %.2f", ratios[ratios.size() / 4], ratios[ratios.size() * 3 / 4]));
  }
  return absl::OkStatus();
}

absl::Status Run(const std::stop_token& /*stop*/) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  const std::vector<ResultTable> tables = {
      Publishing(1),
      Publishing(32),
      Publishing(32, /*has_new_keys=*/true),
      Dispatching("without keys", {FLAGS_events}),
      Dispatching("with 1,000 keys", {FLAGS_events, true}),
      Dispatching("with 1,000 keys, while a transaction blocks vacuum", {FLAGS_events, true, true}),
      Dispatching("with all keys new",
                  {.events = FLAGS_events, .is_keyed = true, .has_new_keys = true}),
      Latency(20),
      Latency(500),
      Notifying(0),
      Notifying(1),
      Notifying(32)};
  const std::vector<std::string> names = {"publish", "dispatch", "latency", "notify"};
  ASSIGN_OR_RETURN(const auto chosen, ChoicesFromFlag("--workloads", FLAGS_workloads, names));
  if (FLAGS_events < 1) return absl::InvalidArgumentError("--events: give 1 or more");
  ASSIGN_OR_RETURN(const auto cluster,
                   sandbox::Cluster::Create({.bin_directory = FLAGS_pg_bin,
                                             .settings = {{"shared_buffers", "1GB"},
                                                          {"max_connections", "250"},
                                                          {"max_wal_size", "16GB"},
                                                          {"checkpoint_timeout", "1h"},
                                                          {"fsync", FLAGS_fsync ? "on" : "off"}}}));
  ASSIGN_OR_RETURN(const pg::Connection admin,
                   pg::Connection::Open({.connection_string = cluster->Uri()}));
  std::cout << absl::StreamFormat(
      "PostgreSQL %s, fsync %s, %d cores, median of %d run(s) of %d s\n",
      admin.Setting("server_version"), FLAGS_fsync ? "on" : "off",
      std::thread::hardware_concurrency(), FLAGS_runs, FLAGS_seconds);
  for (const ResultTable& table : tables) {
    if (absl::c_none_of(chosen, [&](size_t place) { return names[place] == table.workload; }))
      continue;
    RETURN_IF_ERROR(Measure(table, *cluster));
  }
  return absl::OkStatus();
}

}  // namespace

cli::Command OutboxCommand() {
  return {
      .name = "outbox",
      .headline = "The outbox, beside one with a row for each delivery.",
      .summary = "Measures publishing and dispatching on a throwaway cluster.",
      .example = "pgbarge-bench outbox --workloads=dispatch",
      .flags = {{"workloads", "LIST", "All, or some of publish, dispatch, latency and notify.",
                 "all"},
                {"events", "COUNT"},
                {"seconds", "COUNT", "How long each run measures. Publishing cuts each into ten."},
                {"runs", "COUNT"},
                {"pg_bin", "DIRECTORY"},
                {"fsync", ""}},
      .run = &Run,
      .heeds_stop = false};
}

}  // namespace pgbarge::bench
