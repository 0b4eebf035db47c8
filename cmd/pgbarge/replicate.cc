#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/progress/metrics.h"
#include "cmd/pgbarge/progress/metrics_server.h"
#include "cmd/pgbarge/progress/reporter.h"
#include "cmd/pgbarge/progress/service.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

absl::StatusOr<replicator::Summary> ReplicateWithProgress(replicator::Options options,
                                                          const std::stop_token& stop) {
  ServiceReporter service(FLAGS_state_file);
  ASSIGN_OR_RETURN(options.must_resume, service.HasRunBefore());
  UpdateMetrics metrics;
  std::jthread findings_watch;
  if (!FLAGS_metrics_listen.empty()) {
    ASSIGN_OR_RETURN(metrics, Annotate(ServeReplicateMetrics(FLAGS_metrics_listen, options.slot),
                                       "--metrics-listen"));
    findings_watch = std::jthread(RepeatSparingly, [options, metrics](const std::stop_token& done) {
      const absl::StatusOr<replicator::StatusReport> report = replicator::Inspect(options, done);
      if (report.ok()) metrics.findings(report->findings);
    });
  }
  ProgressReporter reporter;
  options.on_progress = [&](const replicator::Progress& progress) {
    if (metrics.progress) metrics.progress(progress);
    service.Report(progress);
    reporter.Show(progress);
  };
  return replicator::Replicate(options, stop);
}

absl::Status RunReplicate(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<replicator::Summary> summary = ReplicateWithProgress(options, stop);
  RETURN_IF_ERROR(WithConflictHints(summary.status()));
  if (summary->position == Lsn()) return absl::CancelledError("stopped before replication began");
  std::cout << absl::StreamFormat(
      "%s at %s; applied %d changes in %d transactions%s\n",
      summary->reached_end ? "caught up" : "stopped", summary->position.ToString(),
      summary->changes, summary->transactions,
      summary->conflicts == 0 ? "" : absl::StrFormat(", with %d conflicts", summary->conflicts));
  return absl::OkStatus();
}

absl::Status RunResync(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<replicator::Summary> summary = replicator::Resync(options, stop);
  const bool is_stopped = summary.ok() && !summary->reached_end;
  RETURN_IF_ERROR(FailIfStopped(
      is_stopped ? absl::CancelledError("stopped") : WithConflictHints(summary.status()),
      "the resync is not finished"));
  std::cout << "The target has the source's rows up to " << summary->position
            << ". Run replicate to go on.\n";
  return absl::OkStatus();
}

}  // namespace

Command ResyncCommand() {
  std::vector<Command::Flag> flags = ReplicateFlags();
  std::erase_if(flags, [](const Command::Flag& flag) {
    return absl::c_linear_search(
        std::array{"copy_data", "endpos", "metrics_listen", "reselect", "state_file"}, flag.name);
  });
  return {
      .name = "resync",
      .headline = "Takes a new slot, and repairs the rows that differ.",
      .summary =
          "For a replication that has lost its slot or missed changes, and whose target is still "
          "the right database. It replaces the slot and pgbarge's own publication, writes only the "
          "rows that differ, records them in table pgbarge.conflicts, and catches up.",
      .example = "pgbarge resync --source=postgresql://old/shop --target=postgresql://new/shop",
      .flags = flags,
      .run = &RunResync};
}

Command ReplicateCommand() {
  return {.name = "replicate",
          .headline = "Copies one database to another, and then applies its changes.",
          .summary =
              "Sets up whatever is missing: the publication, the slot, and a copy of the schema "
              "and the rows. Then it applies the source's changes to the target, until it is "
              "stopped. The same command resumes, and adds tables that were created since.",
          .example =
              "pgbarge replicate --source=postgresql://old/shop \\\n"
              "      --target=postgresql://new/shop",
          .flags = ReplicateFlags(),
          .run = &RunReplicate,
          .survives_hangup = true};
}

}  // namespace pgbarge::cli
