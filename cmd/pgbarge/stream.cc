#include <unistd.h>

#include <csignal>

#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "lib/base/status.h"
#include "lib/cdc/consumer.h"
#include "lib/sinks/json/json_sink.h"

DEFINE_bool(snapshot, false,
            "At the first start, write the existing rows before the changes, as one transaction of "
            "inserts. Once that is complete, later starts ignore it.");
DEFINE_bool(
    messages, false,
    "Write an M line for each pg_logical_emit_message(). Large transactions are slower then.");

namespace pgbarge::cli {
namespace {

absl::Status RunStream(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options flags, SourceOptionsFromFlags());
  std::signal(SIGPIPE, SIG_IGN);
  cdc::JsonSink sink(STDOUT_FILENO, stop);
  return cdc::Consume(
      {.source = flags.source,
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
       .network_timeout = flags.network_timeout},
      sink, stop);
}

}  // namespace

Command StreamCommand() {
  return {
      .name = "stream",
      .headline = "Writes a database's changes to stdout, as JSON lines.",
      .summary =
          "Sets up the publication and the slot if they are missing. Then it writes the "
          "source's changes in wal2json's format 2, until it is stopped; the source needs no "
          "plugin. The same command resumes. After a crash transactions can come again, and "
          "the lsn of their B and C lines tells. pgbarge drop frees the source of the slot.",
      .example =
          "pgbarge stream --source=postgresql://db/shop --slot=search --snapshot >>changes.jsonl",
      .flags = {{"source", "URI"},
                {"slot", "NAME",
                 "Names the slot, which keeps the position. Each stream needs its own."},
                {"publication", "NAME"},
                {"tables", "PATTERNS",
                 "Stream only these: comma-separated patterns, as for pg_dump --table. A table "
                 "brings its partitions. The first start decides. Default: all."},
                {"exclude_tables", "PATTERNS"},
                {"keyless", "refuse|full"},
                {"snapshot", ""},
                {"messages", ""},
                {"endpos", "LSN|now",
                 "An LSN, or now: exit once everything up to there is written."},
                {"memory_limit", "SIZE"},
                {"spill_dir", "DIRECTORY"},
                {"spill_limit", "SIZE|none",
                 "How much to spill. At this limit or on a full disk, reading pauses while writing "
                 "frees space."},
                {"network_timeout", "TIME"},
                {"catch_up", ""},
                {"catch_up_lag", "SIZE"}},
      .run = &RunStream};
}

}  // namespace pgbarge::cli
