#include "absl/strings/str_format.h"
#include "lib/apply/error_messages.h"
#include "lib/base/status.h"
#include "lib/ddl/carrier.h"
#include "lib/pg/connection_string.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/replicator.h"
#include "lib/source/option_names.h"
#include "lib/state/progress.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {

std::optional<Lsn> RejectedTransaction(const absl::Status& error) {
  return apply::StoppedAtLsn(error);
}

bool IsRejectedSchemaChange(const absl::Status& error) { return ddl::IsSchemaChangeError(error); }

namespace {

absl::Status Mark(const Options& options, Lsn commit_lsn, state::Skip skip,
                  const std::stop_token& stop) {
  RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(options.target), "--target"));
  ASSIGN_OR_RETURN(pg::Connection target, ConnectToTarget(options, stop));
  constexpr absl::string_view kAction = "could not mark the transaction on the target";
  ASSIGN_OR_RETURN(const bool installed, Annotate(state::OpenSchema(target), kAction));
  std::optional<Lsn> position;
  if (installed) {
    ASSIGN_OR_RETURN(position,
                     Annotate(state::MarkSkip(target, options.slot, commit_lsn, skip), kAction));
  }
  if (!position) {
    return Refusal(NoReplication(options.slot),
                   "Give the same --target and --slot as to replicate.");
  }
  if (*position <= commit_lsn) return absl::OkStatus();
  return Refusal(absl::StrFormat("cannot skip the transaction at %s: the target is already at %s",
                                 commit_lsn.ToString(), position->ToString()),
                 "Give the LSN from the message with which replicate last stopped.");
}

}  // namespace

absl::Status Skip(const Options& options, Lsn commit_lsn, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::Status {
    return Mark(options, commit_lsn, state::Skip::kAll, stop);
  });
}

absl::Status SkipSchemaChanges(const Options& options, Lsn commit_lsn,
                               const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::Status {
    return Mark(options, commit_lsn, state::Skip::kSchemaChanges, stop);
  });
}

}  // namespace pgbarge::replicator
