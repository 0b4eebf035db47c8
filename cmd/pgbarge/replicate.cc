#include <iostream>

#include "absl/strings/str_format.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/progress/metrics.h"
#include "cmd/pgbarge/progress/reporter.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

absl::StatusOr<replicator::Summary> ReplicateWithProgress(replicator::Options options,
                                                          const std::stop_token& stop) {
  UpdateMetrics update_metrics;
  if (!FLAGS_metrics_listen.empty()) {
    ASSIGN_OR_RETURN(update_metrics, Annotate(ServeMetrics(FLAGS_metrics_listen, options.slot),
                                              "--metrics-listen"));
  }
  ProgressReporter reporter;
  options.on_progress = [&](const replicator::Progress& progress) {
    if (update_metrics) update_metrics(progress);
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

}  // namespace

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
          .run = &RunReplicate};
}

}  // namespace pgbarge::cli
