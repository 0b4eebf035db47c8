#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "cmd/cli/flags.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "cmd/pgbarge/stream_flags.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

DEFINE_bool(capture_sql, false,
            "Print only the SQL with which an administrator lets the source's role capture schema "
            "changes.");

namespace pgbarge::cli {
namespace {

using replicator::Finding;

// The SQL that installs capture is long, so it goes before the findings.
void PrintText(std::vector<Finding> findings, const std::vector<Finding>& notes, size_t blockers) {
  for (Finding& finding : findings) {
    absl::string_view sql = finding.fix;
    if (finding.name != "ddl_not_captured" ||
        !absl::ConsumePrefix(&sql, "Run on the source: BEGIN;"))
      continue;
    std::cout << "BEGIN;" << sql << "\n\n";
    finding.fix =
        "Have a superuser run the SQL above on the source, once. --capture-sql prints it alone.";
  }
  PrintFindings(findings);
  PrintFindings(notes);
  std::cout << absl::StreamFormat("%s%d blocker(s), %d warning(s)\n",
                                  findings.empty() && notes.empty() ? "" : "\n", blockers,
                                  findings.size() - blockers);
}

// A script whose variable for --target was unset must not pass as a stream.
absl::StatusOr<std::vector<Finding>> CheckEither(const std::stop_token& stop) {
  const bool has_empty_target = WasGiven("target") && MayBeStream();
  if (!WasGiven("to") && (!MayBeStream() || has_empty_target)) {
    ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
    return replicator::Check(options, stop);
  }
  ASSIGN_OR_RETURN(const cdc::ConsumeOptions options, ConsumeOptionsFromFlags());
  ASSIGN_OR_RETURN(const sinks::SinkOptions sink, SinkOptionsFromFlags());
  ASSIGN_OR_RETURN(std::vector<Finding> findings, sinks::Check(options, sink, stop));
  findings.push_back(
      {Finding::Severity::kNote, "stream", options.slot,
       "this has checked for pgbarge stream; give --target and no --to for a replication"});
  return findings;
}

absl::Status RunCheck(const std::stop_token& stop) {
  if (FLAGS_capture_sql) {
    ASSIGN_OR_RETURN(const replicator::Options options, SourceOptionsFromFlags());
    ASSIGN_OR_RETURN(const std::string sql, replicator::CaptureSql(options, stop));
    std::cout << sql << "\n";
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(std::vector<Finding> findings, CheckEither(stop));
  const auto is_note = [](const Finding& finding) {
    return finding.severity == Finding::Severity::kNote;
  };
  std::vector<Finding> notes;
  absl::c_copy_if(findings, std::back_inserter(notes), is_note);
  std::erase_if(findings, is_note);
  const size_t blockers = CountBlockers(findings);
  FLAGS_json
      ? PrintJson({{"ok", blockers == 0}, {"findings", ToJson(findings)}, {"notes", ToJson(notes)}})
      : PrintText(findings, notes, blockers);
  return blockers == 0
             ? absl::OkStatus()
             : absl::FailedPreconditionError("it cannot start until the blockers are fixed");
}

}  // namespace

Command CheckCommand() {
  std::vector<Command::Flag> flags = ReplicateFlags();
  for (const Command::Flag& flag : StreamFlags()) {
    if (absl::c_none_of(flags, [&](const Command::Flag& known) { return known.name == flag.name; }))
      flags.push_back(flag);
  }
  flags.push_back({"capture_sql", ""});
  flags.push_back({"json", ""});
  return {.name = "check",
          .headline = "Lists what stands in the way of replicate or stream.",
          .summary =
              "Lists every blocker and warning for replicate with the same flags, each with its "
              "fix; or for stream, if there is no target. It changes nothing, and exits with 1 if "
              "there is a blocker.",
          .example = "pgbarge check --source=postgresql://old/shop --target=postgresql://new/shop",
          .flags = flags,
          .run = &RunCheck};
}

}  // namespace pgbarge::cli
