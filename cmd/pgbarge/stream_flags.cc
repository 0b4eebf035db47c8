#include "cmd/pgbarge/stream_flags.h"

#include "absl/algorithm/container.h"
#include "cmd/cli/flags.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/destination_flags.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "lib/base/status.h"

DEFINE_bool(snapshot, false,
            "At the first start, send the existing rows before the changes. Later starts finish "
            "that if it was cut short, and otherwise ignore it.");
DEFINE_bool(messages, false,
            "Also send each pg_logical_emit_message(). Large transactions are slower then.");
DEFINE_string(format, "", "Default: debezium for Kafka and NATS, and otherwise wal2json.");
DEFINE_string(option, "",
              "NAME=VALUE: an option of the format, such as include-pk=1. -o is short for it.");
DEFINE_bool(
    schema_changes, false,
    "Send an event for each captured schema change. In format debezium, that is the default.");
DEFINE_bool(sync_altered_tables, true,
            "Send a table's rows again after DDL has renamed the table or changed its values.");
DEFINE_bool(accept_publication, false,
            "Go on although the publication was altered or lacks a table. Give it for one start, "
            "when an error asks for it.");

namespace pgbarge::cli {

std::vector<Command::Flag> StreamFlags() {
  std::vector<Command::Flag> flags = {
      {"source", "URI"},
      {"slot", "NAME", "Names the slot, which keeps the position. Each stream needs its own."}};
  absl::c_move(DestinationFlags(), std::back_inserter(flags));
  flags.insert(flags.end(),
               {{"format", "wal2json|debezium"},
                {"option", "RULE"},
                {"publication", "NAME"},
                {"create_publication", ""},
                {"accept_publication", ""},
                {"tables", "PATTERNS",
                 "Stream only these: comma-separated patterns, as for pg_dump --table. A table "
                 "brings its partitions. The first start decides. Default: all."},
                {"exclude_tables", "PATTERNS"},
                {"keyless", "refuse|full"},
                {"snapshot", ""},
                {"messages", ""},
                {"ddl", "auto|require|off",
                 "Capture schema changes on the source if the role may (auto), or else refuse "
                 "(require), or never (off). It is remembered. Default: auto."},
                {"schema_changes", ""},
                {"sync_altered_tables", ""},
                {"endpos", "LSN|now",
                 "An LSN, or now: exit once the destination has everything up to there."},
                {"memory_limit", "SIZE"},
                {"spill_dir", "DIRECTORY"},
                {"spill_limit", "SIZE|none",
                 "How much to spill. At this limit or on a full disk, reading pauses while writing "
                 "frees space."},
                {"network_timeout", "TIME"},
                {"catch_up", ""},
                {"catch_up_lag", "SIZE"},
                {"metrics_listen", "HOST:PORT"}});
  return flags;
}

absl::StatusOr<cdc::ConsumeOptions> ConsumeOptionsFromFlags() {
  ASSIGN_OR_RETURN(const replicator::Options flags, SourceOptionsFromFlags());
  return cdc::ConsumeOptions{
      .source = flags.source,
      .slot = flags.slot,
      .end = flags.end,
      .snapshot = FLAGS_snapshot ? cdc::Snapshot::kIfNoSlot : cdc::Snapshot::kNever,
      .publication = flags.publication,
      .tables = flags.tables,
      .excluded_tables = flags.excluded_tables,
      .keyless = flags.keyless,
      .messages = FLAGS_messages,
      .memory_limit = flags.memory_limit,
      .spill_directory = flags.spill_directory,
      .spill_limit = flags.spill_limit,
      .catch_up = flags.catch_up,
      .catch_up_lag = flags.catch_up_lag,
      .network_timeout = flags.network_timeout,
      .create_publication = flags.create_publication,
      .accept_publication = FLAGS_accept_publication,
      .ddl = flags.ddl,
      .sync_altered_tables = FLAGS_sync_altered_tables,

      .names_flags = true};
}

absl::StatusOr<sinks::SinkOptions> SinkOptionsFromFlags() {
  ASSIGN_OR_RETURN(sinks::SinkOptions options, DestinationFromFlags());
  options.format_options = SplitRules(FLAGS_option);
  if (WasGiven("schema_changes")) options.schema_changes = FLAGS_schema_changes;
  if (WasGiven("format")) {
    using enum sinks::FormatName;
    ASSIGN_OR_RETURN(options.format, ParseChoice<sinks::FormatName>(
                                         "--format", FLAGS_format,
                                         {{"wal2json", kWal2Json}, {"debezium", kDebezium}}));
  }
  return options;
}

bool MayBeStream() { return OptionalTarget().empty(); }

absl::Status OrMissingTarget(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return absl::InvalidArgumentError(
      absl::StrCat("--target is missing, and ", status.message(),
                   "; for a replication, give it or set PGBARGE_TARGET"));
}

bool EndangersStream(const source::Finding& finding) {
  return finding.severity == source::Finding::Severity::kBlocker ||
         finding.name == "slot_near_limit";
}

}  // namespace pgbarge::cli
