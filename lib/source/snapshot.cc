#include "lib/source/snapshot.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/source/standby.h"

namespace pgbarge::source {
namespace {

constexpr const char* kBeginSql = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;";

// Locks a table by querying it. Unlike LOCK, a query makes do with privileges on columns. It also
// has the session load the table's indexes, whose functions may rely on the role's search path.
constexpr const char* kLockByQuerySql = "SET LOCAL search_path TO DEFAULT; SELECT FROM %s LIMIT 0;";

// Creates a function that reads table %1$s as its owner, %2$s, and then makes the transaction
// read-only. Privileges and row security apply to the view's owner, while the planner runs the
// table's code as the function's. The rollback removes both, and whatever an event trigger wrote.
constexpr const char* kReaderSql = R"(
    SET LOCAL search_path TO DEFAULT;
    CREATE VIEW pg_temp.pgbarge_view AS SELECT * FROM %1$s;
    GRANT SELECT ON pg_temp.pgbarge_view TO %2$s;
    CREATE FUNCTION pg_temp.pgbarge_rows() RETURNS SETOF pg_temp.pgbarge_view LANGUAGE sql STABLE
    SECURITY DEFINER SET search_path FROM CURRENT AS 'TABLE pg_temp.pgbarge_view';
    ALTER FUNCTION pg_temp.pgbarge_rows() OWNER TO %2$s;
    SET LOCAL search_path = ''; SET TRANSACTION READ ONLY)";

// Returns a row if the table has changed since the snapshot. %1$s is the statements that lock the
// table. After those, the catalogs show the snapshot's state, and the functions show the current
// one. 1259 is pg_class. Constraint exclusion is off, as it would evaluate CHECK constraints.
constexpr const char* kChangesSql = R"(
    SET LOCAL constraint_exclusion = off; %1$s SET LOCAL search_path = '';
    SELECT FROM pg_class WHERE oid = ANY (%3$s::oid[])
      AND (relfilenode IS DISTINCT FROM pg_relation_filenode(oid) OR %4$s::regclass::oid <> %2$d)
    UNION ALL SELECT FROM pg_attribute WHERE attrelid = %2$d AND attnum > 0 AND NOT attisdropped
      AND (pg_identify_object_as_address(1259, attrelid, attnum)).object_names[3]
          IS DISTINCT FROM attname)";

constexpr const char* kOtherPartitionsSql = R"(
    UNION ALL SELECT FROM (SELECT relid::oid FROM pg_partition_tree(%d) WHERE isleaf) now
    FULL JOIN unnest(%s::oid[]) leaf ON leaf = relid WHERE leaf IS NULL OR relid IS NULL)";

absl::Status CreateReader(pg::Connection& connection, const catalog::Table& table) {
  const std::string& role = table.owner.role;
  absl::Status status = connection.Run(
      absl::StrCat(catalog::kTryReplicaRoleSql,
                   absl::StrFormat(kReaderSql, table.OnlySql(), pg::QuoteIdentifier(role))));
  if (status.ok() || IsInterruption(status)) return status;
  RETURN_IF_ERROR(connection.Run("ROLLBACK"));
  return WithHint(Annotate(status,
                           "an index, statistics or the partition key calls code of the "
                           "table's owner, so the query must run as the owner"),
                  catalog::ActAsOwnerHint(role) + " A standby cannot do it.");
}

std::string ImportSql(const std::string& id, bool may_write = false) {
  return absl::StrCat(kBeginSql, may_write ? "SET TRANSACTION READ WRITE;" : "",
                      id.empty() ? "" : "SET TRANSACTION SNAPSHOT " + pg::QuoteLiteral(id) + ";");
}

absl::StatusOr<Snapshot> Export(const pg::ConnectOptions& options, const std::string& begin_sql,
                                Lsn position) {
  ASSIGN_OR_RETURN(pg::Connection holder, pg::Connection::Open(options));
  ASSIGN_OR_RETURN(const pg::Result id,
                   holder.Execute(begin_sql + "SELECT pg_catalog.pg_export_snapshot()"));
  return Snapshot{std::move(holder), {options, id.front().Text(0)}, position};
}

// Terminates the session that was creating a slot. A walsender that waits for a transaction does
// not notice that its client has gone.
void EndWait(pg::ConnectOptions options, const pg::SessionId& session) {
  const Timeout timeout(absl::Seconds(2));
  options.stop = timeout.token();
  absl::StatusOr<pg::Connection> connection = pg::Connection::Open(options);
  if (connection.ok()) pg::EndSession(*connection, session).IgnoreError();
}

}  // namespace

absl::StatusOr<Snapshot> TakeSnapshot(const pg::ConnectOptions& options) {
  return Export(options, kBeginSql, Lsn());
}

absl::StatusOr<Snapshot> TakeSnapshotWithPosition(const pg::ConnectOptions& options,
                                                  const std::stop_token& give_up) {
  pg::ConnectOptions for_slot = options;
  for_slot.replication = true;
  for_slot.stop = give_up;
  ASSIGN_OR_RETURN(pg::Connection creator, pg::Connection::Open(for_slot));
  const std::string name = absl::StrCat("pgbarge_snapshot_", creator.session().pid);
  ASSIGN_OR_RETURN(const std::jthread helper, HelpStandbyCreateSlot(creator));
  // PostgreSQL 14 knows only this form of the command.
  absl::StatusOr<pg::Result> created = creator.Execute(absl::StrFormat(
      "CREATE_REPLICATION_SLOT %s TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT", name));
  if (absl::IsCancelled(created.status())) EndWait(options, creator.session());
  ASSIGN_OR_RETURN(const pg::Result slot,
                   Annotate(std::move(created), "could not take a snapshot of the source"));
  ASSIGN_OR_RETURN(const Lsn position, Lsn::Parse(slot.front().Text(1)));
  // An ordinary session exports the snapshot again, so that no slot retains WAL while it is read.
  ASSIGN_OR_RETURN(Snapshot snapshot, Export(options, ImportSql(slot.front().Text(2)), position));
  RETURN_IF_ERROR(creator.Run("DROP_REPLICATION_SLOT " + name));
  return snapshot;
}

absl::Status BeginReading(pg::Connection& connection, const std::string& snapshot_id,
                          const catalog::Table& table, Access access) {
  const bool has_code = table.owner.has_code_in_planning;
  const bool needs_reader = has_code && access == Access::kQuery;
  const std::string lock = has_code ? "LOCK " + table.OnlySql() + " IN ACCESS SHARE MODE;"
                                    : absl::StrFormat(kLockByQuerySql, table.OnlySql());
  std::string sql = absl::StrFormat(kChangesSql, lock, table.oid,
                                    pg::QuoteLiteral(pg::ArrayLiteral(table.leaves)),
                                    pg::QuoteLiteral(table.name.Quoted()));
  if (table.kind == catalog::Table::Kind::kPartitioned) {
    absl::StrAppendFormat(&sql, kOtherPartitionsSql, table.oid,
                          pg::QuoteLiteral(pg::ArrayLiteral(table.leaves)));
  }
  const absl::StatusOr<pg::Result> changed =
      connection.Execute(ImportSql(snapshot_id, needs_reader) + sql);
  if (changed.ok() && changed->empty())
    return needs_reader ? CreateReader(connection, table) : absl::OkStatus();
  if (!changed.ok() && pg::SqlState(changed.status()) != pg::sqlstate::kUndefinedTable) {
    return changed.status();
  }
  RETURN_IF_ERROR(connection.Run("ROLLBACK"));
  return absl::AbortedError(absl::StrFormat(
      "table %s was truncated, altered or dropped after the snapshot", table.name.ToString()));
}

std::string RowsSql(const catalog::Table& table) {
  if (!table.owner.has_code_in_planning) return table.OnlySql();
  // In a select list the function returns one row at a time. In FROM it would store them all first.
  return "(SELECT (whole).* FROM (SELECT pg_temp.pgbarge_rows() AS whole OFFSET 0) whole)";
}

}  // namespace pgbarge::source
