#include "lib/replicator/preflight/warnings.h"

#include <set>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/database_properties.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/source/slot_health.h"

namespace pgbarge::replicator {
namespace {

constexpr const char* kSourceSql = R"(
    WITH settings AS (
        SELECT pg_size_bytes(current_setting('max_slot_wal_keep_size')) AS keep,
               pg_size_bytes(current_setting('max_wal_size')) AS usual,
               current_setting('idle_replication_slot_timeout', true) AS idle)
    SELECT 'slot_retention_unbounded', 'max_slot_wal_keep_size',
           'max_slot_wal_keep_size is unlimited on the source, so the slot can fill its disk while '
           'pgbarge is stopped',
           'Give it what the disk can spare, as in: ALTER SYSTEM SET max_slot_wal_keep_size = '
           '''50GB''; SELECT pg_reload_conf();'
    FROM settings WHERE keep < 0
    UNION ALL
    SELECT 'slot_retention_small', 'max_slot_wal_keep_size',
           format('max_slot_wal_keep_size is only %s on the source, so a burst of writes or a '
                  'short stop can invalidate the slot',
                  pg_size_pretty(keep)),
           'Give it what the disk can spare, as in: ALTER SYSTEM SET max_slot_wal_keep_size = '
           '''50GB''; SELECT pg_reload_conf();'
    FROM settings WHERE keep >= 0 AND keep < greatest(usual, 2 ^ 30)
    UNION ALL
    SELECT 'slot_retention_small', 'idle_replication_slot_timeout',
           format('the source invalidates the slot once pgbarge has been stopped for %s', idle),
           'Raise idle_replication_slot_timeout if a stop may last longer.'
    FROM settings WHERE idle <> '0'
    UNION ALL
    SELECT 'prepared_transaction', gid,
           format('transaction %L has been prepared on the source since %s; it holds WAL, and a '
                  'new slot waits for it', gid,
                  date_trunc('second', prepared)),
           format('Run COMMIT PREPARED %1$L; or ROLLBACK PREPARED %1$L; in database "%2$s".', gid,
                  database)
    FROM pg_prepared_xacts WHERE prepared < now() - interval '1 minute')";

constexpr const char* kTargetSql = R"(
    SELECT 'target_not_durable', 'fsync',
           'the target has fsync = off, so a power cut there loses confirmed changes',
           'Run on the target: ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();'
    WHERE NOT current_setting('fsync')::bool)";

// Finds the sequences in $1 that are near their limit, or near that of their column's type.
constexpr const char* kSequencesSql = R"(
    SELECT 'sequence_near_limit', seqrelid::regclass::text,
           format('sequence %s is at %s, near its limit of %s', seqrelid::regclass, value, last),
           'Make it and its column bigint, or raise its limit.'
    FROM pg_sequence,
         LATERAL (SELECT CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')
                              THEN pg_sequence_last_value(seqrelid) END AS value OFFSET 0) now,
         LATERAL (SELECT min(CASE atttypid WHEN 'int2'::regtype THEN 32767
                                           WHEN 'int4'::regtype THEN 2147483647 END) AS most
                  FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
                  WHERE classid = 'pg_class'::regclass AND objid = seqrelid) owner,
         LATERAL (SELECT CASE WHEN seqincrement > 0 THEN seqmin ELSE seqmax END::numeric AS first,
                         CASE WHEN seqincrement > 0 THEN least(seqmax, most)
                             ELSE greatest(seqmin, -most) END AS last) range
    WHERE seqrelid = ANY ($1) AND NOT seqcycle AND abs(value - first) >= 0.8 * abs(last - first))";

// The last column says what the source has. A row is a finding unless the target has the same.
constexpr const char* kLocaleSql = R"(
    SELECT 'encoding_differs', current_database()::text,
           format('the source''s encoding is %s, and the target''s is not; a character that the '
                  'target cannot take stops replication', name),
           format('Create the target database with ENCODING %L, unless the change is meant.', name),
                  name::text
    FROM getdatabaseencoding() name
    UNION ALL
    SELECT 'collation_differs', datname,
           format('the source''s collation is %s, and the target''s is not; text will sort '
                  'differently', name),
           'Create the target database with the source''s locale, unless the change is meant.',
               'locale ' || name
    FROM pg_database d, to_jsonb(d) newer,
         coalesce(newer ->> 'datlocale', newer ->> 'daticulocale', datcollate::text) name
    WHERE datname = current_database())";

absl::Status CompareLocales(Servers& servers, Findings& findings) {
  ASSIGN_OR_RETURN(const pg::Result wanted, servers.source->Query(kLocaleSql, {}));
  ASSIGN_OR_RETURN(const pg::Result found, servers.target->Query(kLocaleSql, {}));
  const std::set<std::string> present = found.Texts(4);
  for (const pg::Row row : wanted.rows()) {
    if (!present.contains(row.Text(4)))
      findings.Warn(row.Text(0), row.Text(1), row.Text(2), row.Text(3));
  }
  return absl::OkStatus();
}

absl::Status CheckSequences(pg::Connection& source, Findings& findings) {
  // Sequences are read in groups: reading one locks it, and the server's lock table is shared with
  // the application.
  ASSIGN_OR_RETURN(const pg::Result groups, source.Query(R"(
      SELECT array_agg(oid) FROM (SELECT oid, row_number() OVER () / 200 AS part FROM pg_class
                                  WHERE relkind = 'S' AND relpersistence = 'p') sequences
      GROUP BY part)",
                                                         {}));
  for (const pg::Row group : groups.rows()) {
    absl::Status status =
        findings.AddRows(Severity::kWarning, source, kSequencesSql, {group.Text(0)});
    if (status.ok()) continue;
    if (IsInterruption(status) && !pg::LostLockWait(status)) return status;
    findings.Warn("not_checked", "sequences",
                  absl::StrCat("could not read the source's sequences: ", FirstLine(status)),
                  "Run pgbarge check again later.");
    break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddWarnings(Servers& servers, const state::Replication& replication,
                         Findings& findings) {
  constexpr Severity kWarning = Severity::kWarning;
  RETURN_IF_ERROR(findings.AddFromAll(
      servers.Reached(),
      {[&](Findings& found) { return found.AddRows(kWarning, *servers.source, kSourceSql); },
       [&](Findings& found) { return found.AddRows(kWarning, *servers.target, kTargetSql); },
       [&](Findings& found) { return CompareLocales(servers, found); },
       [&](Findings& found) { return CompareDatabaseProperties(servers, replication, found); },
       [&](Findings& found) {
         return source::CheckFailover(servers.slot_server(), replication.slot, found).status();
       },
       [&](Findings& found) { return CheckSequences(*servers.source, found); }}));
  RETURN_IF_ERROR(CheckRoutineBodies(servers, replication.mapping, findings));
  AdaptFixes(servers, findings);
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
