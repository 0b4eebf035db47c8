#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cmd/pgbarge/command.h"
#include "cmd/pgbarge/connection_flags.h"
#include "gflags/gflags.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

DEFINE_string(publication, "",
              "An existing publication is used as it is; otherwise it is created for all tables. "
              "The name is remembered. Default: the slot's name.");
DEFINE_bool(copy_data, true,
            "The first start needs false, which says that the target has the tables and their rows "
            "already. Later starts ignore it.");
DEFINE_string(endpos, "",
              "An LSN, or now: exit once everything up to there is durable on the target.");
DEFINE_string(on_conflict, "stop",
              "At a change that clashes with a row on the target: stop before its transaction, "
              "skip the change, or overwrite that row. The row that loses is recorded in table "
              "pgbarge.conflicts.");
DEFINE_string(memory_limit, "256MB", "Memory for buffered changes; the rest spills to disk.");
DEFINE_string(spill_dir, "", "Where to spill. Default: $TMPDIR, or else /tmp.");
DEFINE_bool(catch_up, true,
            "Read a backlog through SQL decoding, which is faster, but takes a second slot and "
            "temporary files on the source. With false, only the WAL sender is used.");
DEFINE_string(catch_up_lag, "16MB", "How much WAL must be waiting for that.");

namespace pgbarge::cli {
namespace {

absl::StatusOr<replicator::OnConflict> ParseOnConflict(absl::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "stop") return replicator::OnConflict::kStop;
  if (word == "skip") return replicator::OnConflict::kSkip;
  if (word == "overwrite") return replicator::OnConflict::kOverwrite;
  return absl::InvalidArgumentError(
      absl::StrFormat("--on-conflict takes stop, skip or overwrite, and not \"%s\"", text));
}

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

absl::StatusOr<replicator::Options> OptionsFromFlags() {
  replicator::Options options = {.slot = FLAGS_slot,
                                 .publication = FLAGS_publication,
                                 .copy_data = FLAGS_copy_data,
                                 .spill_directory = FLAGS_spill_dir,
                                 .catch_up = FLAGS_catch_up};
  ASSIGN_OR_RETURN(options.catch_up_lag,
                   Annotate(ParseByteSize(FLAGS_catch_up_lag), "--catch-up-lag"));
  ASSIGN_OR_RETURN(options.memory_limit,
                   Annotate(ParseByteSize(FLAGS_memory_limit), "--memory-limit"));
  if (absl::EqualsIgnoreCase(FLAGS_endpos, "now")) {
    options.end = replicator::Now();
  } else if (!gflags::GetCommandLineFlagInfoOrDie("endpos").is_default) {
    // Even an empty one: a script whose variable was unset must not run for ever.
    ASSIGN_OR_RETURN(options.end,
                     Annotate(Lsn::Parse(FLAGS_endpos), "--endpos takes now or an LSN"));
  }
  ASSIGN_OR_RETURN(options.on_conflict, ParseOnConflict(FLAGS_on_conflict));
  ASSIGN_OR_RETURN(options.source, Source());
  ASSIGN_OR_RETURN(options.target, Target());
  return options;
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
          .flags = {{"source", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"},
                    {"publication", "NAME"},
                    {"copy_data", ""},
                    {"endpos", "LSN|now"},
                    {"on_conflict", "stop|skip|overwrite"},
                    {"memory_limit", "SIZE"},
                    {"spill_dir", "DIRECTORY"},
                    {"catch_up", ""},
                    {"catch_up_lag", "SIZE"}},
          .run = &Run};
}

}  // namespace pgbarge::cli
