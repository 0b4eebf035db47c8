#include "bench/catchup/server_flags.h"

#include <filesystem>
#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/harness/flags.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "tests/support/slow_disk.h"

DEFINE_string(runners, "", "Which to compare, separated by commas, or all.");
DEFINE_string(rtt, "0ms", "Puts this round trip between the servers, with a proxy that delays.");
DEFINE_string(far, "source,target",
              "Which server is then far from pgbarge. With both, it runs once for each.");
DEFINE_string(source, "",
              "A superuser's connection string for a server of yours, in place of a throwaway "
              "cluster. Only databases named pgbarge_bench_* are made there, and dropped again. It "
              "is checkpointed, and WAL that others write counts too.");
DEFINE_string(target, "",
              "A superuser's connection string for a target server of yours, as for --source. It "
              "must be able to reach the source at that address.");
DEFINE_string(json, "pgbarge-bench.json", "Where to write the results, or empty.");

namespace pgbarge::bench {
namespace {

absl::StatusOr<absl::Duration> RoundTrip() {
  ASSIGN_OR_RETURN(const absl::Duration time, Annotate(cli::ParseDuration(FLAGS_rtt), "--rtt"));
  if (time >= absl::ZeroDuration() && time <= absl::Seconds(1)) return time;
  return absl::InvalidArgumentError("--rtt: give from 0ms to 1s");
}

absl::Status CheckDiskSpace(uint64_t needed) {
  const std::string directory = sandbox::TemporaryDirectory();
  std::error_code error;
  const uint64_t free = std::filesystem::space(directory, error).available;
  // Starting a cluster reports a directory that is not there.
  if (error || free >= needed) return absl::OkStatus();
  return Refusal(absl::StrFormat("this run needs about %s in %s, which has %s free",
                                 FormatByteSize(needed), directory, FormatByteSize(free)),
                 "Give fewer --rows, or set TMPDIR to a directory on a larger disk.");
}

// Returns its version.
absl::StatusOr<std::string> CheckServer(const std::string& given, bool is_source, Address& address,
                                        const std::stop_token& stop) {
  ASSIGN_OR_RETURN(address, Address::Find(given, stop));
  ASSIGN_OR_RETURN(pg::Connection server, address.Connect(stop));
  if (server.Setting("is_superuser") != "on") {
    return Refusal("its role is not a superuser", "Subscriptions and checkpoints need one.");
  }
  ASSIGN_OR_RETURN(const pg::Result level, server.Execute("SHOW wal_level"));
  if (level.front().Text(0) == "minimal" || (is_source && level.front().Text(0) != "logical")) {
    return Refusal("it has wal_level = " + level.front().Text(0),
                   "Run ALTER SYSTEM SET wal_level = logical; there, and restart it.");
  }
  const std::string version = server.Setting("server_version");
  return version.substr(0, version.find(' '));
}

}  // namespace

std::vector<cli::Command::Flag> WithServerFlags(std::vector<cli::Command::Flag> own) {
  own.insert(own.end(), {{"runs", "COUNT"},
                         {"rtt", "TIME"},
                         {"far", "LIST"},
                         {"pg_bin", "DIRECTORY"},
                         {"shared_buffers", "SIZE"},
                         {"source", "URI"},
                         {"target", "URI"},
                         {"pgbarge", "PATH"},
                         {"pgbarge_flags", "FLAGS"},
                         {"json", "FILE"}});
  return own;
}

absl::StatusOr<std::vector<Runner>> RunnersFromFlags(size_t kinds, bool is_far) {
  std::vector<std::string> known = RunnerNames();
  known.resize(kinds);
  ASSIGN_OR_RETURN(const auto chosen, ChoicesFromFlag("--runners", FLAGS_runners, known));
  ASSIGN_OR_RETURN(const auto ends, ChoicesFromFlag("--far", FLAGS_far, {"source", "target"}));
  ASSIGN_OR_RETURN(const absl::Duration round_trip, RoundTrip());
  std::vector<Runner> runners;
  for (const size_t place : chosen) {
    Runner runner = {.kind = static_cast<Runner::Kind>(place)};
    if ((is_far || round_trip > absl::ZeroDuration()) && runner.kind != Runner::Kind::kLoad) {
      runner.far = Runner::Far::kSource;
    }
    if (runner.far == Runner::Far::kNone || !runner.is_pgbarge()) {
      runners.push_back(runner);
      continue;
    }
    for (const size_t end : ends) {
      runners.push_back({runner.kind, end == 0 ? Runner::Far::kSource : Runner::Far::kTarget});
    }
  }
  return runners;
}

absl::StatusOr<OpenServers> ServersFromFlags(uint64_t disk_bytes, const std::stop_token& stop,
                                             bool slow_disk) {
  if (slow_disk && !FLAGS_target.empty()) {
    return absl::InvalidArgumentError(
        "workload cold slows the target's disk down, so it needs a throwaway cluster; leave out "
        "--source and --target, or that workload");
  }
  if (FLAGS_source.empty() != FLAGS_target.empty()) {
    return absl::InvalidArgumentError("give both --source and --target, or neither");
  }
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  OpenServers open;
  Servers& servers = open.servers;
  servers = {.pgbarge_flags = MoreFlagsForPgbarge(), .bin_directory = FLAGS_pg_bin, .stop = stop};
  ASSIGN_OR_RETURN(servers.pgbarge, PgbargeFromFlags());
  ASSIGN_OR_RETURN(servers.round_trip, RoundTrip());
  std::string source = FLAGS_source;
  std::string target = FLAGS_target;
  if (source.empty()) {
    RETURN_IF_ERROR(CheckDiskSpace(disk_bytes));
    const auto adjust_target = [&](sandbox::ClusterOptions& options) {
      if (!slow_disk) return;
      options.settings["shared_buffers"] = "64MB";
      options.preload = support::SlowDiskLibrary();
    };
    ASSIGN_OR_RETURN(
        sandbox::ClusterPair clusters,
        sandbox::StartClusterPair(FLAGS_pg_bin, FLAGS_shared_buffers, stop, adjust_target));
    if (slow_disk) servers.slow_target = clusters.target.get();
    source = clusters.source->Uri();
    target = clusters.target->Uri();
    servers.bin_directory = clusters.bin_directory;
    open.clusters = std::move(clusters);
  } else {
    std::cerr << "The two servers need about " << FormatByteSize(disk_bytes)
              << " of free disk between them, which cannot be checked from here.\n";
  }
  ASSIGN_OR_RETURN(
      const std::string source_version,
      Annotate(CheckServer(source, true, servers.source, stop), "cannot use the source"));
  ASSIGN_OR_RETURN(
      const std::string target_version,
      Annotate(CheckServer(target, false, servers.target, stop), "cannot use the target"));

  const unsigned cores = std::thread::hardware_concurrency();
  const double milliseconds = absl::ToDoubleMilliseconds(servers.round_trip);
  open.caption = absl::StrCat(
      "PostgreSQL ", source_version,
      source_version == target_version ? "" : " to " + target_version, ", ",
      cli::Count(cores, "core"), ", ", cli::Count(FLAGS_runs, "run"),
      milliseconds > 0 ? absl::StrCat(", ", milliseconds, " ms between the servers") : "");
  open.report = {{"source_version", source_version},
                 {"target_version", target_version},
                 {"cores", cores},
                 {"runs", FLAGS_runs},
                 {"rtt_ms", milliseconds}};
  return open;
}

absl::Status FailIfStopped(const absl::Status& status, const std::stop_token& stop) {
  return !status.ok() && stop.stop_requested() ? absl::AbortedError("stopped before the end")
                                               : status;
}

}  // namespace pgbarge::bench
