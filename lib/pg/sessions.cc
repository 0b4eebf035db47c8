#include "lib/pg/sessions.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::pg {
namespace {

absl::Status EndSessions(Connection& connection, const std::string& from,
                         const std::vector<std::string>& parameters) {
  const absl::Status status =
      connection.Query("SELECT pg_terminate_backend(pid, 2000) FROM " + from, parameters).status();
  return SqlState(status) == sqlstate::kInsufficientPrivilege ? absl::OkStatus() : status;
}

}  // namespace

absl::Status MarkSession(Connection& connection, const std::string& mark) {
  return connection.Run(absl::StrFormat(
      "SELECT pg_catalog.pg_advisory_lock_shared(pg_catalog.hashtextextended(%s, 0))",
      QuoteLiteral(mark)));
}

absl::Status EndMarkedSessions(Connection& connection, const std::string& mark) {
  return EndSessions(
      connection,
      "pg_locks WHERE pid <> pg_backend_pid() AND " + IsAdvisoryLockSql("hashtextextended($1, 0)"),
      {mark});
}

absl::Status EndSession(Connection& connection, const SessionId& session) {
  return EndSessions(connection,
                     "pg_stat_get_activity($1) WHERE extract(epoch FROM backend_start)::text = $2",
                     {absl::StrCat(session.pid), session.started});
}

std::string IsAdvisoryLockSql(const std::string& key_sql) {
  return absl::StrFormat(R"(
      locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = %s
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))",
                         key_sql);
}

}  // namespace pgbarge::pg
