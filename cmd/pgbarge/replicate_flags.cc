#include "cmd/pgbarge/replicate_flags.h"

#include "absl/strings/match.h"
#include "cmd/cli/flags.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_string(publication, "",
              "A publication that exists, to be used as it is. The name is remembered. Default: "
              "one with the slot's name, which is created for the selected tables.");
DEFINE_bool(create_publication, false,
            "Create --publication for the selected tables, if it is missing.");
DEFINE_bool(copy_data, true,
            "Copy the schema and the rows at the first start. False says that the target has the "
            "tables and their rows already; an existing slot is then adopted from its confirmed "
            "position. Later starts ignore it.");
DEFINE_int32(jobs, 0,
             "Connections to each end for copying, indexing and verifying, up to 64. 0 means one "
             "for each core, and at most 8.");
DEFINE_string(split_size, "1GB", "A larger table is copied in parts, over several connections.");
DEFINE_bool(no_owner, false, "Do not copy who owns each object, as in pg_dump.");
DEFINE_bool(no_acl, false, "Do not copy grants, as in pg_dump.");
DEFINE_bool(
    roles, false,
    "Create the source's roles that the target lacks, with their memberships, and with their "
    "passwords if the role may read those. No role that exists is altered. It is remembered.");
DEFINE_string(exclude_extensions, "",
              "Leave these extensions out, with all that needs them. It is remembered.");
DEFINE_bool(wait_for_servers, false, "Wait also for a server that cannot be reached at the start.");
DEFINE_string(state_file, "",
              "A file that is created once the replication is set up. While it exists, one that "
              "has been dropped is not started afresh.");
DEFINE_string(pg_dump, "",
              "The pg_dump that reads the schema. Default: one that fits the source's version.");
DEFINE_string(endpos, "",
              "An LSN, or now: exit once everything up to there is durable on the target.");
DEFINE_string(on_conflict, "stop",
              "At a change that conflicts with a row on the target: stop before its transaction, "
              "skip the change, or overwrite that row. The row that loses is recorded in table "
              "pgbarge.conflicts.");
DEFINE_string(memory_limit, "256MB", "Memory for buffered changes; the rest spills to disk.");
DEFINE_string(spill_dir, "", "Where to spill. Default: $TMPDIR, or else /tmp.");
DEFINE_bool(catch_up, true,
            "Read a backlog through SQL decoding, which is faster, but takes a second slot and "
            "temporary files on the source. With false, only the walsender is used.");
DEFINE_string(catch_up_lag, "16MB", "How much WAL must be waiting for that.");
DEFINE_int32(writers, 1,
             "Connections that write to the target at once, for a target whose CPU is the limit. "
             "With more than one, readers of the target may see a source transaction in part.");
DEFINE_int32(readers, 16,
             "The most connections that read ahead on the target. They are opened only while it "
             "waits for its disk. 0 turns read-ahead off.");
DEFINE_bool(row_by_row, false,
            "Write each change with a statement of its own, in the source's order. That is slower, "
            "and shows what batching is worth.");
DEFINE_string(tables, "",
              "Replicate only these: comma-separated patterns, as for pg_dump --table. A table "
              "brings its partitions. The selection is remembered. Default: all.");
DEFINE_string(exclude_tables, "", "Leave these out.");
DEFINE_string(rename_schema, "",
              "OLD=NEW: the schema has the new name on the target. It is remembered.");
DEFINE_string(rename_table, "",
              "SCHEMA.OLD=SCHEMA.NEW: the table has the new name on the target. It is remembered.");
DEFINE_string(where, "",
              "PATTERNS: CONDITION. Replicate only these rows of those tables. It is remembered.");
DEFINE_string(exclude_columns, "",
              "SCHEMA.TABLE.COLUMN: these values never leave the source, and the tables are "
              "created without them. It is remembered.");
DEFINE_string(exclude_table_data, "",
              "Create these tables, and leave them empty, as in pg_dump. It is remembered.");
DEFINE_string(shared_by, "",
              "[PATTERNS:] COLUMN=VALUE. Other sources write the same tables, and this one's rows "
              "have that value. If the source lacks the column, pgbarge fills it in, and it joins "
              "the keys. It is remembered.");
DEFINE_bool(reselect, false,
            "Let the flags that choose tables, rows and columns replace the remembered ones. New "
            "tables are copied, changed ones copied again, and those that go keep their rows. A "
            "flag that is left out stays as it is, and an empty one is cleared.");
DEFINE_string(keyless, "refuse",
              "Publishing a table without a replica identity makes its UPDATE and DELETE fail. "
              "Refuse such tables, or set REPLICA IDENTITY FULL on them until pgbarge drop.");
DEFINE_string(ddl, "",
              "Carry schema changes if the role may capture them on the source (auto), or else "
              "refuse (require), or never (off). It is remembered. Default: auto.");
DEFINE_string(spill_limit, "none",
              "How much to spill. At this limit or on a full disk, reading "
              "pauses while applying frees space.");
DEFINE_string(network_timeout, "30s",
              "Reconnect after about this much silence, unless the "
              "server is at work on the connection.");
DEFINE_string(
    metrics_listen, "",
    "Serve Prometheus metrics at /metrics on this address, such as 127.0.0.1:9930. Default: off.");
DEFINE_string(timeout, "60s", "How long to wait.");

namespace pgbarge::cli {

std::vector<Command::Flag> ReplicateFlags() {
  return {{"source", "URI"},
          {"primary", "URI"},
          {"target", "URI"},
          {"slot", "NAME"},
          {"publication", "NAME"},
          {"create_publication", ""},
          {"tables", "PATTERNS"},
          {"exclude_tables", "PATTERNS"},
          {"exclude_extensions", "NAMES"},
          {"rename_schema", "RULE"},
          {"rename_table", "RULE"},
          {"where", "RULE"},
          {"exclude_columns", "RULE"},
          {"exclude_table_data", "RULE"},
          {"shared_by", "RULE"},
          {"reselect", ""},
          {"keyless", "refuse|full"},
          {"ddl", "auto|require|off"},
          {"copy_data", ""},
          {"jobs", "COUNT"},
          {"split_size", "SIZE"},
          {"roles", ""},
          {"no_owner", ""},
          {"no_acl", ""},
          {"pg_dump", "PATH"},
          {"endpos", "LSN|now"},
          {"on_conflict", "stop|skip|overwrite"},
          {"memory_limit", "SIZE"},
          {"spill_dir", "DIRECTORY"},
          {"spill_limit", "SIZE|none"},
          {"network_timeout", "TIME"},
          {"catch_up", ""},
          {"catch_up_lag", "SIZE"},
          {"writers", "COUNT"},
          {"readers", "COUNT"},
          {"row_by_row", ""},
          {"metrics_listen", "HOST:PORT"},
          {"wait_for_servers", ""},
          {"state_file", "PATH"}};
}

absl::StatusOr<replicator::Options> SourceOptionsFromFlags() {
  using replicator::Keyless;
  using replicator::OnConflict;
  replicator::Options options = {.slot = FLAGS_slot,
                                 .publication = FLAGS_publication,
                                 .copy_data = FLAGS_copy_data,
                                 .spill_directory = FLAGS_spill_dir,
                                 .catch_up = FLAGS_catch_up,
                                 .tables = FLAGS_tables,
                                 .excluded_tables = FLAGS_exclude_tables,
                                 .jobs = FLAGS_jobs,
                                 .no_owner = FLAGS_no_owner,
                                 .no_acl = FLAGS_no_acl,
                                 .pg_dump = FLAGS_pg_dump,
                                 .row_by_row = FLAGS_row_by_row,
                                 .writers = FLAGS_writers,
                                 .readers = FLAGS_readers,
                                 .primary = Primary(),
                                 .roles = FLAGS_roles,
                                 .excluded_extensions = FLAGS_exclude_extensions,
                                 .waits_for_servers = FLAGS_wait_for_servers,
                                 .renamed_schemas = SplitRules(FLAGS_rename_schema),
                                 .renamed_tables = SplitRules(FLAGS_rename_table),
                                 .row_filters = SplitRules(FLAGS_where),
                                 .excluded_columns = SplitRules(FLAGS_exclude_columns),
                                 .excluded_table_data = SplitRules(FLAGS_exclude_table_data),
                                 .shared_by = SplitRules(FLAGS_shared_by),
                                 .reselect = FLAGS_reselect,
                                 .create_publication = FLAGS_create_publication,
                                 .names_flags = true};
  if (FLAGS_reselect && WasGiven("exclude_tables")) options.excluded_tables += " ";
  // A script whose variable was unset must not send what it was to keep back.
  for (const auto* values : {&options.renamed_schemas, &options.renamed_tables,
                             &options.row_filters, &options.excluded_columns, &options.shared_by}) {
    if (!FLAGS_reselect && absl::c_linear_search(*values, ""))
      return absl::InvalidArgumentError(
          "a flag that renames, filters or shares tables is empty; leave it out, or pass "
          "--reselect to clear it");
  }
  ASSIGN_OR_RETURN(options.catch_up_lag,
                   Annotate(ParseByteSize(FLAGS_catch_up_lag), "--catch-up-lag"));
  ASSIGN_OR_RETURN(options.memory_limit,
                   Annotate(ParseByteSize(FLAGS_memory_limit), "--memory-limit"));
  if (!absl::EqualsIgnoreCase(FLAGS_spill_limit, "none")) {
    ASSIGN_OR_RETURN(options.spill_limit,
                     Annotate(ParseByteSize(FLAGS_spill_limit), "--spill-limit"));
  }
  ASSIGN_OR_RETURN(options.network_timeout,
                   Annotate(ParseDuration(FLAGS_network_timeout), "--network-timeout"));
  ASSIGN_OR_RETURN(options.split_size, Annotate(ParseByteSize(FLAGS_split_size), "--split-size"));
  // A script whose variable was unset must not run for ever, or take all tables.
  if (absl::EqualsIgnoreCase(FLAGS_endpos, "now")) {
    options.end = replicator::Now();
  } else if (WasGiven("endpos")) {
    ASSIGN_OR_RETURN(options.end,
                     Annotate(Lsn::Parse(FLAGS_endpos), "--endpos takes now or an LSN"));
  }
  if (WasGiven("tables") && FLAGS_tables.empty()) {
    return absl::InvalidArgumentError("--tables is empty; leave it out to select all");
  }
  ASSIGN_OR_RETURN(options.on_conflict,
                   ParseChoice<OnConflict>("--on-conflict", FLAGS_on_conflict,
                                           {{"stop", OnConflict::kStop},
                                            {"skip", OnConflict::kSkip},
                                            {"overwrite", OnConflict::kOverwrite}}));
  ASSIGN_OR_RETURN(options.keyless,
                   ParseChoice<Keyless>("--keyless", FLAGS_keyless,
                                        {{"refuse", Keyless::kRefuse}, {"full", Keyless::kFull}}));
  if (WasGiven("ddl")) {
    using replicator::Ddl;
    ASSIGN_OR_RETURN(
        options.ddl,
        ParseChoice<Ddl>("--ddl", FLAGS_ddl,
                         {{"auto", Ddl::kAuto}, {"require", Ddl::kRequire}, {"off", Ddl::kOff}}));
  }
  ASSIGN_OR_RETURN(options.source, Source());
  return options;
}

absl::StatusOr<replicator::Options> OptionsFromFlags() {
  ASSIGN_OR_RETURN(replicator::Options options, SourceOptionsFromFlags());
  ASSIGN_OR_RETURN(options.target, Target());
  return options;
}

absl::StatusOr<absl::Duration> TimeoutFromFlags() {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   Annotate(ParseDuration(FLAGS_timeout), "--timeout"));
  if (timeout > absl::ZeroDuration()) return timeout;
  return absl::InvalidArgumentError("--timeout: give a time above zero, such as 60s");
}

}  // namespace pgbarge::cli
