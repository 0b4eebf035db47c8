#include <unistd.h>

#include <csignal>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"

DEFINE_uint64(sequence_gap, 0, "How many values each sequence passes over on the target.");
DEFINE_bool(refresh, true, "Refresh the target's materialized views.");
DEFINE_string(accept_missing, "",
              "Cut over although these are not replicated: comma-separated words that a refusal "
              "offers, or names of findings.");
DEFINE_bool(reverse, false,
            "End this direction, and set up replication from the target back to the source, so "
            "that you can roll back.");

DEFINE_string(pgbouncer, "",
              "Switch while the application writes, by pausing PgBouncer: the connection string of "
              "its admin console.");
DEFINE_string(
    switch_command, "",
    "A shell command that points PgBouncer's file at the target. It runs during the pause.");
DEFINE_string(revert_command, "",
              "One that points it at the source again, if the switch fails. Default: write the "
              "file's old text back.");
DEFINE_string(pgbouncer_databases, "",
              "PgBouncer's entries to switch. Default: those that lead to the source's address.");
DEFINE_string(pgbouncer_target, "",
              "The target's address in PgBouncer's file, if pgbarge reaches it by another.");
DEFINE_string(pause_timeout, "10s",
              "How long PgBouncer's clients may wait before the switch is given up.");
DEFINE_bool(dry_run, false,
            "Run the checks and time the last steps while the application writes. Change and pause "
            "nothing.");

namespace pgbarge::cli {
namespace {

using replicator::CutoverReport;

struct Step {
  std::string action;
  std::vector<std::string> commands;
};

std::vector<Step> NextSteps(const CutoverReport& report) {
  if (!report.ok || FLAGS_dry_run) return {};
  const std::string forward = ReplicationArguments(Direction::kForward);
  const std::string back = ReplicationArguments(Direction::kReverse);
  const Step point = {report.switched
                          ? "Point any client that does not use PgBouncer at the target."
                          : "Point the application at the target."};
  if (!report.reversed) {
    return {point,
            {"Stop replicate if it runs, and drop the replication. Until then, its slot\n"
             "holds WAL on the source.",
             {"pgbarge drop " + forward}}};
  }
  return {point,
          {"Replicate back to the old server. The forward slot is gone; a new slot on\n"
           "the new server holds WAL there until this runs.",
           {"pgbarge replicate " + back}},
          {"Only to roll back: stop writing to the new server, and cut over again.",
           {"pgbarge cutover " + back}},
          {"When you no longer need to roll back, stop replicate, and drop both directions.",
           {"pgbarge drop " + back, "pgbarge drop " + forward}}};
}

Json ReportJson(const CutoverReport& report) {
  Json steps = Json::array();
  for (const Step& step : NextSteps(report)) {
    steps.push_back(
        {{"action", absl::StrReplaceAll(step.action, {{"\n", " "}})}, {"commands", step.commands}});
  }
  return {{"ok", report.ok},
          {"position", ToJson(report.position)},
          {"sequences", report.sequences},
          {"materialized_views", report.materialized_views},
          {"large_objects", report.large_objects},
          {"whole_tables", report.whole_tables},
          {"dry_run", FLAGS_dry_run},
          {"switched", report.switched},
          {"pause_seconds", report.pause ? Json(absl::ToDoubleSeconds(*report.pause)) : Json()},
          {"reversed", report.reversed},
          {"fenced", report.fenced},
          {"findings", ToJson(report.findings)},
          {"next_steps", steps}};
}

void PrintRehearsal(const CutoverReport& report, absl::string_view pause) {
  std::cout << absl::StreamFormat(
      "A cutover would set %s, refresh %s, and send %s and %s.\n",
      Count(report.sequences, "sequence"), Count(report.materialized_views, "materialized view"),
      Count(report.large_objects, "large object"), Count(report.whole_tables, "unpublished table"));
  if (report.pause)
    std::cout << "Catching up, and reading what it reads while writes are stopped, took " << pause
              << ".\n";
  std::cout << "Nothing stands in its way. This was a dry run, and has changed nothing.\n";
}

void PrintText(const CutoverReport& report) {
  PrintFindings(report.findings);
  if (!report.findings.empty() && (report.ok || report.pause)) std::cout << "\n";
  const std::string pause = absl::StrFormat(
      "%.0f ms", absl::ToDoubleMilliseconds(report.pause.value_or(absl::ZeroDuration())));
  if (!report.ok && report.pause && !FLAGS_dry_run)
    std::cout << "Clients waited " << pause << ". The traffic goes on at the source.\n";
  if (!report.ok) return;
  if (FLAGS_dry_run) return PrintRehearsal(report, pause);
  std::cout << absl::StreamFormat(
      "The target has everything up to %s.\nSet %s, and refreshed %s.\n",
      report.position.ToString(), Count(report.sequences, "sequence"),
      Count(report.materialized_views, "materialized view"));
  if (report.large_objects + report.whole_tables > 0) {
    std::cout << "Sent " << Count(report.large_objects, "large object") << " and "
              << Count(report.whole_tables, "unpublished table") << ".\n";
  }
  if (report.fenced) std::cout << "The source now refuses writes to the replicated tables.\n";
  std::cout << (report.switched
                    ? "PgBouncer now leads to the target. Its clients waited " + pause + ". Next:\n"
                    : "It is safe to switch. Next:\n");
  int number = 0;
  for (const Step& step : NextSteps(report)) {
    std::cout << "\n" << ++number << ". " << absl::StrReplaceAll(step.action, {{"\n", "\n   "}});
    for (const std::string& command : step.commands) std::cout << "\n     " << command;
    std::cout << "\n";
  }
  if (ArgumentsLackSecrets()) {
    std::cout << "\nPasswords are left out of these commands: add them, or use ~/.pgpass.\n";
  }
}

absl::StatusOr<std::optional<replicator::PgBouncerOptions>> PgBouncerFromFlags() {
  if (FLAGS_pgbouncer.empty()) {
    if (!WasGiven("pgbouncer") && FLAGS_switch_command.empty()) return std::nullopt;
    return absl::InvalidArgumentError(
        "--pgbouncer is missing; give the connection string of its admin console");
  }
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   Annotate(ParseDuration(FLAGS_pause_timeout), "--pause-timeout"));
  return replicator::PgBouncerOptions{.admin = FLAGS_pgbouncer,
                                      .switch_command = FLAGS_switch_command,
                                      .revert_command = FLAGS_revert_command,
                                      .databases = SplitList(FLAGS_pgbouncer_databases),
                                      .target_address = FLAGS_pgbouncer_target,
                                      .pause_timeout = timeout,
                                      .watchdog = {"/proc/self/exe", kWatchdogArgument}};
}

absl::Status RunCutover(const std::stop_token& stop) {
  replicator::CutoverOptions cutover = {.sequence_gap = FLAGS_sequence_gap,
                                        .refresh = FLAGS_refresh,
                                        .accept_missing = SplitList(FLAGS_accept_missing),
                                        .reverse = FLAGS_reverse,
                                        .dry_run = FLAGS_dry_run};
  ASSIGN_OR_RETURN(cutover.pgbouncer, PgBouncerFromFlags());
  // A closed pipe must not end it during the pause.
  std::signal(SIGPIPE, SIG_IGN);
  ASSIGN_OR_RETURN(cutover.timeout, TimeoutFromFlags());
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<CutoverReport> report = replicator::CutOver(options, cutover, stop);
  RETURN_IF_ERROR(FailIfStopped(WithConflictHints(report.status()), "it is not safe to switch"));
  FLAGS_json ? PrintJson(ReportJson(*report)) : PrintText(*report);
  if (report->ok) return absl::OkStatus();
  return Refusal("it is not safe to switch: " + Count(CountBlockers(report->findings), "blocker"),
                 "Fix what is listed, and run the same command again.");
}

}  // namespace

int RunWatchdog() {
  // Whatever has ended the cutover may be aimed at this process too.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGPIPE}) std::signal(signal, SIG_IGN);
  const absl::Status status = replicator::WatchSwitch(STDIN_FILENO);
  if (!status.ok()) std::cerr << "pgbarge: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

Command CutoverCommand() {
  return {.name = "cutover",
          .headline = "Finishes the target, and switches to it or says that it is safe to.",
          .summary =
              "Waits until the target has everything, applying it if no replicate runs; copies "
              "sequences, large objects and unlogged tables; refreshes materialized views; fences "
              "the source against writes; and says what to do next. It exits with 0 only if it is "
              "safe to switch. Stop the application first, or give --pgbouncer, with which it "
              "makes the switch itself.",
          .example =
              "pgbarge cutover --source=postgresql://old/shop \\\n"
              "      --target=postgresql://new/shop --reverse",
          .flags = {{"source", "URI"},
                    {"primary", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"},
                    {"timeout", "TIME", "How long to wait for the target to catch up."},
                    {"sequence_gap", "COUNT"},
                    {"refresh", ""},
                    {"accept_missing", "NAMES"},
                    {"reverse", ""},
                    {"pgbouncer", "URI"},
                    {"switch_command", "COMMAND"},
                    {"revert_command", "COMMAND"},
                    {"pgbouncer_databases", "NAMES"},
                    {"pgbouncer_target", "HOST:PORT"},
                    {"pause_timeout", "TIME"},
                    {"dry_run", ""},
                    {"json", ""},
                    {"keyless", "refuse|full"},
                    {"on_conflict", "stop|skip|overwrite"},
                    {"jobs", "COUNT"},
                    {"memory_limit", "SIZE"},
                    {"spill_dir", "DIRECTORY"},
                    {"spill_limit", "SIZE|none"},
                    {"network_timeout", "TIME"},
                    {"catch_up", ""},
                    {"catch_up_lag", "SIZE"}},
          .run = &RunCutover};
}

}  // namespace pgbarge::cli
