#include <iostream>

#include "absl/strings/str_format.h"
#include "cmd/pgbarge/command.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

absl::Status WithWaysOn(absl::Status error) {
  const std::optional<Lsn> rejected = replicator::RejectedTransaction(error);
  if (!rejected) return error;
  if (absl::IsAlreadyExists(error)) {
    error = WithHint(error,
                     "Or choose which row wins: --on-conflict=skip keeps the target's, and "
                     "--on-conflict=overwrite takes the source's.");
  }
  return WithHint(error, absl::StrFormat("Or leave out that whole transaction: pgbarge skip %s "
                                         "--lsn=%s",
                                         TargetAndSlotArguments(), rejected->ToString()));
}

absl::Status Run(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<replicator::Summary> summary = replicator::Replicate(options, stop);
  RETURN_IF_ERROR(WithWaysOn(summary.status()));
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
          .headline = "Applies the changes of one database to another.",
          .summary =
              "Applies the source's changes to the target, until it is stopped. It sets up "
              "the publication and the slot if they are missing. The same command resumes.",
          .example =
              "pgbarge replicate --source=postgresql://old/shop \\\n"
              "      --target=postgresql://new/shop --copy-data=false",
          .flags = ReplicateFlags(),
          .run = &Run};
}

}  // namespace pgbarge::cli
