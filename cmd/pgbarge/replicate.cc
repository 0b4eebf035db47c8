#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cmd/pgbarge/command.h"
#include "gflags/gflags.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

DEFINE_string(source, "",
              "The database to read: a libpq connection string or URI. Default: $PGBARGE_SOURCE.");
DEFINE_string(target, "", "The database to write. Default: $PGBARGE_TARGET.");
DEFINE_string(slot, "pgbarge",
              "Names the replication slot, and this replication. An existing slot is adopted from "
              "its confirmed position.");
DEFINE_string(publication, "",
              "An existing publication is used as it is; otherwise it is created for all tables. "
              "The name is remembered. Default: the slot's name.");
DEFINE_bool(copy_data, true,
            "The first start needs false, which says that the target has the tables and their rows "
            "already. Later starts ignore it.");
DEFINE_string(endpos, "",
              "An LSN, or now: exit once everything up to there is durable on the target.");
DEFINE_string(memory_limit, "256MB", "Memory for buffered changes; the rest spills to disk.");
DEFINE_string(spill_dir, "", "Where to spill. Default: $TMPDIR, or else /tmp.");
DEFINE_bool(catch_up, true,
            "Read a backlog through SQL decoding, which is faster, but takes a second slot and "
            "temporary files on the source. With false, only the WAL sender is used.");
DEFINE_string(catch_up_lag, "16MB", "How much WAL must be waiting for that.");

namespace pgbarge::cli {
namespace {

absl::StatusOr<std::string> ConnectionString(const std::string& given, absl::string_view flag,
                                             const char* variable) {
  const std::string text(absl::StripAsciiWhitespace(
      given.empty() ? absl::NullSafeStringView(std::getenv(variable)) : given));
  if (!text.empty()) return text;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is missing; give it, or set %s", flag, variable));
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
  ASSIGN_OR_RETURN(options.source, ConnectionString(FLAGS_source, "--source", "PGBARGE_SOURCE"));
  ASSIGN_OR_RETURN(options.target, ConnectionString(FLAGS_target, "--target", "PGBARGE_TARGET"));
  return options;
}

absl::Status Run(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  ASSIGN_OR_RETURN(const replicator::Summary summary, replicator::Replicate(options, stop));
  if (summary.position == Lsn()) return absl::CancelledError("stopped before replication began");
  std::cout << absl::StreamFormat("%s at %s; applied %d changes in %d transactions\n",
                                  summary.reached_end ? "caught up" : "stopped",
                                  summary.position.ToString(), summary.changes,
                                  summary.transactions);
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
                    {"memory_limit", "SIZE"},
                    {"spill_dir", "DIRECTORY"},
                    {"catch_up", ""},
                    {"catch_up_lag", "SIZE"}},
          .run = &Run};
}

}  // namespace pgbarge::cli
