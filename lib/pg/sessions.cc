#include "lib/pg/sessions.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::pg {
namespace {

// A session belongs to the role that logged in, even where that has switched to another.
absl::Status EndSessions(Connection& connection, const std::string& from) {
  absl::Status status = connection
                            .QueryAll({{"SELECT set_config('role', 'none', true)"},
                                       {"SELECT pg_terminate_backend(pid, 2000) FROM " + from}})
                            .status();
  return SqlState(status) == sqlstate::kInsufficientPrivilege ? absl::OkStatus() : status;
}

std::string OtherTaggedSessionsSql(const std::string& tag) {
  return "pg_locks WHERE pid <> pg_backend_pid() AND " +
         IsAdvisoryLockSql(absl::StrFormat("hashtextextended(%s, 0)", QuoteLiteral(tag)));
}

}  // namespace

std::string TagSessionSql(const std::string& tag) {
  return absl::StrFormat(
      "SELECT pg_catalog.pg_advisory_lock_shared(pg_catalog.hashtextextended(%s, 0))",
      QuoteLiteral(tag));
}

absl::StatusOr<int> FindTaggedSession(Connection& connection, const std::string& tag) {
  ASSIGN_OR_RETURN(const Result result,
                   connection.Query("SELECT min(pid) FROM " + OtherTaggedSessionsSql(tag), {}));
  return static_cast<int>(result.front().Int(0));
}

absl::Status EndTaggedSessions(Connection& connection, const std::string& tag) {
  return EndSessions(connection, OtherTaggedSessionsSql(tag));
}

absl::Status EndSession(Connection& connection, const SessionId& session) {
  return EndSessions(
      connection,
      absl::StrFormat("pg_stat_get_activity(%d) WHERE extract(epoch FROM backend_start)::text = %s",
                      session.pid, QuoteLiteral(session.started)));
}

std::string IsAdvisoryLockSql(const std::string& key_sql) {
  return absl::StrFormat(R"(
      locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = %s
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))",
                         key_sql);
}

// NOLINTNEXTLINE(misc-no-recursion): a query that waits calls it on a second connection.
absl::StatusOr<std::string> DescribeSessions(Connection& connection, const std::string& pids_sql) {
  ASSIGN_OR_RETURN(const Result sessions, connection.Query(absl::StrFormat(R"(
      WITH wanted AS (SELECT %s AS pids)
      SELECT format('process %%s (%%s)', pid, concat_ws(', ',
                 'role ' || usename, nullif(application_name, ''), host(client_addr), state,
                 'waiting on ' || nullif(wait_event, 'ClientRead'),
                 'for ' || date_trunc('second', now() - coalesce(xact_start, state_change)))),
             regexp_replace(query, '[[:space:][:cntrl:]]+', ' ', 'g'), xact_start
      FROM pg_stat_activity, wanted WHERE pid = ANY (pids)
      UNION ALL
      SELECT format('prepared transaction %%L (for %%s)', gid, date_trunc('second', now() - prepared)),
             '', prepared
      FROM pg_prepared_xacts, wanted WHERE 0 = ANY (pids)
      ORDER BY 3 LIMIT 3)",
                                                                           pids_sql),
                                                           {}));
  return absl::StrJoin(sessions.rows(), "; ", [](std::string* out, Row row) {
    const std::string query = ShownQuery(row.Text(1));
    absl::StrAppend(out, row.Text(0), query.empty() ? "" : ", query: ", query);
  });
}

}  // namespace pgbarge::pg
