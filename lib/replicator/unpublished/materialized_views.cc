#include "lib/replicator/unpublished/materialized_views.h"

#include <deque>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Sorts the materialized views in $1 so that each follows those that it reads. It counts the
// materialized views that each depends on, directly or not: a view has more than any that it reads.
constexpr const char* kInOrderSql = R"(
    WITH RECURSIVE reads (view, relation) AS (
        SELECT oid, oid FROM pg_class WHERE relkind = 'm' AND oid::regclass::text = ANY ($1)
          AND ($2 OR NOT relispopulated)
        UNION
        SELECT view, refobjid FROM reads JOIN pg_rewrite r ON ev_class = relation AND ev_type = '1'
        JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
        WHERE refclassid = 'pg_class'::regclass)
    SELECT view::regclass FROM reads GROUP BY view
    ORDER BY count(*) FILTER (WHERE relation IN (SELECT oid FROM pg_class WHERE relkind = 'm')),
             view)";

// Returns whether the view has read one of `stale`, which the locks of its transaction show.
absl::StatusOr<bool> RefreshView(pg::Connection& session, const std::string& view,
                                 const std::deque<std::string>& stale) {
  RETURN_IF_ERROR(
      session.Run(absl::StrFormat("BEGIN; REFRESH MATERIALIZED VIEW %1$s; ANALYZE %1$s", view)));
  ASSIGN_OR_RETURN(const pg::Result read, session.Query(R"(
      SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation::regclass::text = ANY ($1))",
                                                        {pg::ArrayLiteral(stale)}));
  RETURN_IF_ERROR(session.Run("COMMIT"));
  return !read.empty();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListViewsToRefresh(Servers& servers,
                                                            const mapping::TableMapping& mapping,
                                                            Views which) {
  ASSIGN_OR_RETURN(const pg::Result populated, servers.source->Query(R"(
      SELECT oid::regclass FROM pg_class WHERE relkind = 'm' AND relispopulated)",
                                                                     {}));
  const auto names = Collect(populated.rows(),
                             [&](pg::Row row) { return mapping::TargetSql(mapping, row.Text(0)); });
  ASSIGN_OR_RETURN(const pg::Result views,
                   servers.target->Query(
                       kInOrderSql, {pg::ArrayLiteral(names), which == Views::kAll ? "t" : "f"}));
  return Collect(views.rows(), [](pg::Row row) { return row.Text(0); });
}

absl::Status RefreshViews(Servers& servers, const std::vector<std::string>& views) {
  if (views.empty()) return absl::OkStatus();
  // This needs its own session, as the planner settings of the apply session avoid scans. No value
  // passes through it, so nothing needs what pg::Connection has set. The replica role keeps event
  // triggers from firing.
  pg::ConnectOptions options = servers.target->options();
  options.client_encoding = servers.target->Setting("client_encoding");
  options.setup_sql = ExpressionSettingsSql(servers);
  ASSIGN_OR_RETURN(pg::Connection session, pg::Connection::Open(options));
  RETURN_IF_ERROR(session.Run(R"(
      RESET standard_conforming_strings; RESET extra_float_digits; RESET xmloption; RESET array_nulls;
      RESET row_security; SET session_replication_role = replica)"));
  std::deque<std::string> stale(views.begin(), views.end());
  // Views that read each other in a circle have no right order.
  for (size_t postponed = 0; !stale.empty();) {
    const std::string view = stale.front();
    stale.pop_front();
    LOG(INFO) << "refreshing materialized view " << view;
    const absl::StatusOr<bool> read_stale = RefreshView(session, view, stale);
    const bool is_too_early = read_stale.value_or(pg::SqlState(read_stale.status()) ==
                                                  pg::sqlstate::kObjectNotInPrerequisiteState);
    if (is_too_early && postponed++ < stale.size()) {
      RETURN_IF_ERROR(session.RollBack());
      stale.push_back(view);
      continue;
    }
    RETURN_IF_ERROR(Annotate(read_stale.status(), "could not refresh materialized view " + view));
    postponed = 0;
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
