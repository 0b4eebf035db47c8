#include "lib/state/conflicts.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::state {

std::string SelectConflictsSql(const ConflictValues& values, const std::string& from) {
  return absl::StrFormat(
      "SELECT (%s)::pg_catalog.text, (%s)::pg_catalog.text, (%s)::pg_catalog.pg_lsn, "
      "(%s)::pg_catalog.json, (%s)::pg_catalog.json FROM %s",
      values.kind, values.resolution, values.commit_lsn, values.key, values.lost_row, from);
}

std::string RecordConflictsSql(const std::string& slot, const catalog::TableName& table,
                               const std::string& query) {
  return absl::StrFormat(
      "INSERT INTO pgbarge.conflicts (slot, table_schema, table_name, kind, resolution, "
      "commit_lsn, key, lost_row) SELECT %s, %s, %s, * FROM (%s) conflicts",
      pg::QuoteLiteral(slot), pg::QuoteLiteral(table.schema), pg::QuoteLiteral(table.name), query);
}

std::string RecordSkipSql(const std::string& slot, const catalog::TableName& table, Lsn commit_lsn,
                          const SkippedChanges& changes) {
  return RecordConflictsSql(
      slot, table,
      SelectConflictsSql(
          {.kind = "'transaction_skipped'",
           .resolution = kSkipped,
           .commit_lsn = pg::QuoteLiteral(commit_lsn.ToString()),
           .key = "'{}'",
           .lost_row = absl::StrFormat("pg_catalog.json_build_object('inserts', %d, 'updates', %d, "
                                       "'deletes', %d, 'truncates', %d)",
                                       changes.inserts, changes.updates, changes.deletes,
                                       changes.truncates)},
          "(SELECT) once"));
}

absl::StatusOr<std::set<catalog::TableName>> ListTablesWithLosses(pg::Connection& target,
                                                                  const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT DISTINCT table_schema, table_name FROM pgbarge.conflicts
      WHERE slot = $1 AND kind <> 'delete_missing'
        AND resolution = 'skipped')",
                                                         {slot}));
  std::set<catalog::TableName> tables;
  for (const pg::Row row : result.rows()) tables.insert({row.Text(0), row.Text(1)});
  return tables;
}

absl::StatusOr<int64_t> CountConflicts(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result count,
                   target.Query("SELECT count(*) FROM pgbarge.conflicts WHERE slot = $1", {slot}));
  return count.front().Int(0);
}

absl::StatusOr<uint64_t> CountMissedDeletes(pg::Connection& target, const std::string& slot,
                                            const catalog::TableName& table) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT count(*) FROM pgbarge.conflicts
      WHERE (slot, table_schema, table_name, kind) = ($1, $2, $3, 'delete_missing'))",
                                                         {slot, table.schema, table.name}));
  return result.front().Int(0);
}

}  // namespace pgbarge::state
