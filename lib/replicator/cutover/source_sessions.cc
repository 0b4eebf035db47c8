#include "lib/replicator/cutover/source_sessions.h"

#include <algorithm>

#include "lib/base/status.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {
namespace {

// Without pg_read_all_stats, another role's session shows little more than its transaction ID.
constexpr const char* kSessionsSql = R"(
    SELECT backend_xid IS NOT NULL, (extract(epoch FROM backend_start) * 1000000)::int8,
           format('process %s (%s)', pid, concat_ws(', ', 'role ' || usename,
                  nullif(application_name, ''), host(client_addr),
                  CASE WHEN backend_xid IS NULL THEN state ELSE 'writing' END))
    FROM pg_stat_activity
    WHERE datname = current_database() AND usesysid IS NOT NULL AND pid NOT IN (pg_backend_pid(), $1)
      AND (backend_xid IS NOT NULL OR (application_name <> current_setting('application_name')
                                       AND pid NOT IN (SELECT pid FROM pg_stat_replication)))
    ORDER BY 1 DESC, state_change DESC)";

constexpr const char* kClockSql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8";

}  // namespace

absl::Status Writers::Refuse(absl::string_view evidence) const {
  return Refusal(absl::StrCat("the source is still being written: ", evidence, "; ",
                              descriptions.empty() ? "no writer is connected just now"
                                                   : "its sessions are " + ListSome(descriptions)),
                 "Stop the application, and whatever else writes there.");
}

absl::StatusOr<Writers> ListWriters(pg::Connection& source, int ignored_pid) {
  ASSIGN_OR_RETURN(const pg::Result sessions,
                   source.Query(kSessionsSql, {absl::StrCat(ignored_pid)}));
  ASSIGN_OR_RETURN(const pg::Result clock, source.Query(kClockSql, {}));
  Writers writers = {.now = absl::FromUnixMicros(clock.front().Int(0))};
  for (const pg::Row row : sessions.rows()) {
    writers.has_open_write |= row.Bool(0);
    writers.oldest = std::min(writers.oldest, absl::FromUnixMicros(row.Int(1)));
    writers.descriptions.push_back(row.Text(2));
  }
  return writers;
}

}  // namespace pgbarge::replicator
