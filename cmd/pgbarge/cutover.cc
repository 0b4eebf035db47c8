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

namespace pgbarge::cli {
namespace {

using replicator::CutoverReport;

struct Step {
  std::string action;
  std::vector<std::string> commands;
};

std::vector<Step> NextSteps(const CutoverReport& report) {
  if (!report.ok) return {};
  const std::string forward = ReplicationArguments(Direction::kForward);
  const std::string back = ReplicationArguments(Direction::kReverse);
  const Step point = {"Point the application at the target."};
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
          {"reversed", report.reversed},
          {"fenced", report.fenced},
          {"findings", ToJson(report.findings)},
          {"next_steps", steps}};
}

void PrintText(const CutoverReport& report) {
  PrintFindings(report.findings);
  if (!report.ok) return;
  std::cout << absl::StreamFormat(
      "%sThe target has everything up to %s.\nSet %s, and refreshed %s.\n"
      "%sIt is safe to switch. Next:\n",
      report.findings.empty() ? "" : "\n", report.position.ToString(),
      Count(report.sequences, "sequence"), Count(report.materialized_views, "materialized view"),
      report.fenced ? "The source now refuses writes to the replicated tables.\n" : "");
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

absl::Status RunCutover(const std::stop_token& stop) {
  replicator::CutoverOptions cutover = {.sequence_gap = FLAGS_sequence_gap,
                                        .refresh = FLAGS_refresh,
                                        .accept_missing = SplitList(FLAGS_accept_missing),
                                        .reverse = FLAGS_reverse};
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

Command CutoverCommand() {
  return {.name = "cutover",
          .headline = "Finishes the target once writes have stopped, for the switch.",
          .summary =
              "For when writes to the source have stopped. Waits until the target has everything, "
              "applying it if no replicate runs, copies the sequences' values, refreshes "
              "materialized views, fences the source against writes, and says what to do next. It "
              "exits with 0 only if it is safe to "
              "switch.",
          .example =
              "pgbarge cutover --source=postgresql://old/shop \\\n"
              "      --target=postgresql://new/shop --reverse",
          .flags = {{"source", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"},
                    {"timeout", "TIME", "How long to wait for the target to catch up."},
                    {"sequence_gap", "COUNT"},
                    {"refresh", ""},
                    {"accept_missing", "NAMES"},
                    {"reverse", ""},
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
