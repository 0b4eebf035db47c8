#include "lib/replicator/cutover/materialized_views.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"

namespace pgbarge::replicator {
namespace {

// Sorts the materialized views in $1 so that each follows those that it reads. It counts the
// materialized views that each depends on, directly or not: a view has more than any that it reads.
constexpr const char* kInOrderSql = R"(
    WITH RECURSIVE reads (view, relation) AS (
        SELECT oid, oid FROM pg_class WHERE relkind = 'm' AND oid::regclass::text = ANY ($1)
        UNION
        SELECT view, refobjid FROM reads JOIN pg_rewrite r ON ev_class = relation AND ev_type = '1'
        JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
        WHERE refclassid = 'pg_class'::regclass)
    SELECT view::regclass FROM reads GROUP BY view
    ORDER BY count(*) FILTER (WHERE relation IN (SELECT oid FROM pg_class WHERE relkind = 'm')),
             view)";

}  // namespace

absl::StatusOr<std::vector<std::string>> ListViewsToRefresh(pg::Connection& source,
                                                            pg::Connection& target) {
  ASSIGN_OR_RETURN(const pg::Result populated, source.Query(R"(
      SELECT ARRAY(SELECT oid::regclass::text FROM pg_class
                   WHERE relkind = 'm' AND relispopulated))",
                                                            {}));
  ASSIGN_OR_RETURN(const pg::Result views, target.Query(kInOrderSql, {populated.front().Text(0)}));
  return Collect(views.rows(), [](pg::Row row) { return row.Text(0); });
}

absl::Status RefreshViews(const pg::ConnectOptions& target, const std::vector<std::string>& views) {
  // This needs its own session, as the planner settings of the apply session avoid scans.
  ASSIGN_OR_RETURN(pg::Connection session, pg::Connection::Open(target));
  // No value passes through this session, so nothing needs what pg::Connection has set.
  RETURN_IF_ERROR(session.Run(R"(
      RESET standard_conforming_strings; RESET extra_float_digits; RESET xmloption;
      RESET array_nulls; RESET quote_all_identifiers; RESET row_security)"));
  for (const std::string& view : views) {
    LOG(INFO) << "refreshing materialized view " << view;
    RETURN_IF_ERROR(WithHint(
        Annotate(session.Run(absl::StrFormat("REFRESH MATERIALIZED VIEW %1$s; ANALYZE %1$s", view)),
                 "could not refresh materialized view " + view),
        "Remove the cause, or pass --refresh=false and refresh the views yourself."));
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
