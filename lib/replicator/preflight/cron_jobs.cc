#include "lib/replicator/preflight/cron_jobs.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/replicator/preflight/selection.h"

namespace pgbarge::replicator {
namespace {

// Selects whether the role can read and write all of cron.job. Row-level security shows most roles
// only their own jobs.
constexpr const char* kAccessSql = R"(
    SELECT c.oid, has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
                  AND has_table_privilege(c.oid, 'SELECT'),
           has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE')
               AND has_table_privilege(c.oid, 'DELETE')
    FROM pg_extension JOIN pg_class c ON c.oid = ANY (extconfig)
    WHERE extname = 'pg_cron' AND relname = 'job')";

// Selects the database's jobs as JSON. A job that connects to its own server must go on doing so,
// so that port is left out.
constexpr const char* kJobsSql = R"(
    SELECT coalesce(jsonb_agg(to_jsonb(job) - CASE
        WHEN nodeport::text = current_setting('port') THEN 'nodeport' ELSE '' END), '[]')
    FROM cron.job WHERE database = current_database())";

// A condition that is true if the source's job `theirs`, from the JSON in $1, is the same job as
// the target's `ours`.
constexpr const char* kIsSameJobSql = R"(
    ours.database = current_database() AND ours.username = theirs ->> 'username'
    AND (to_jsonb(ours) ->> 'jobname' = theirs ->> 'jobname'
         OR (ours.schedule, ours.command) = (theirs ->> 'schedule', theirs ->> 'command')))";

constexpr const char* kRunningTwiceSql = R"(
    SELECT DISTINCT 'job_runs_on_target', ours.jobid::text,
           format('pg_cron runs job %%s on both ends, so it would do its work twice', ours.jobid),
           format('Run on the target: UPDATE cron.job SET active = false WHERE jobid = %%s; '
                  'The cutover starts it there.', ours.jobid)
    FROM cron.job ours, jsonb_array_elements($1) theirs
    WHERE ours.active AND (theirs -> 'active')::bool AND %s)";

constexpr const char* kDeleteSql = R"(
    DELETE FROM cron.job ours USING jsonb_array_elements($1) theirs
    WHERE (theirs -> 'active')::bool AND %s)";

constexpr const char* kInsertSql = R"(
    INSERT INTO cron.job
    SELECT job.* FROM jsonb_array_elements($1) theirs, jsonb_populate_record(
        NULL::cron.job,
        jsonb_build_object('nodeport', current_setting('port')) || theirs || jsonb_build_object(
            'database', current_database(),
            'jobid', CASE WHEN (theirs -> 'jobid')::int8 IN (SELECT jobid FROM cron.job)
                          THEN nextval('cron.jobid_seq') ELSE (theirs -> 'jobid')::int8 END)) job
    WHERE NOT EXISTS (SELECT FROM cron.job ours WHERE %s))";

struct Access {
  Oid table = 0;  // 0 without pg_cron.
  bool reads = false;
  bool writes = false;
};

absl::StatusOr<Access> ReadAccess(pg::Connection& server) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Query(kAccessSql, {}));
  if (result.empty()) return Access();
  const pg::Row row = result.front();
  return Access{
      .table = row.ObjectId(0), .reads = row.Bool(1), .writes = row.Bool(1) && row.Bool(2)};
}

absl::StatusOr<std::string> ReadJobs(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result jobs, source.Query(kJobsSql, {}));
  return jobs.front().Text(0);
}

absl::StatusOr<bool> IsSelected(pg::Connection& source, const state::Replication& replication,
                                Oid table) {
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   replication.owns_publication
                       ? source::SelectTables(source, replication.selection(), {table})
                       : source::ListPublishedOids(source, replication.publication));
  return selected.contains(table);
}

}  // namespace

absl::Status CheckNoJobsOnTarget(Servers& servers, const Preflight& preflight, Findings& findings) {
  if (preflight.facts.job_tables.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Access on_source, ReadAccess(*servers.source));
  ASSIGN_OR_RETURN(const Access on_target, ReadAccess(*servers.target));
  if (!on_source.reads || !on_target.reads) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool is_selected,
                   IsSelected(*servers.source, preflight.plan.replication, on_source.table));
  if (!is_selected) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string jobs, ReadJobs(*servers.source));
  return findings.AddRows(Severity::kBlocker, *servers.target,
                          absl::StrFormat(kRunningTwiceSql, kIsSameJobSql), {jobs});
}

absl::StatusOr<bool> CheckJobs(Servers& servers, const Preflight& preflight, Findings& findings) {
  if (preflight.facts.job_tables.empty()) return false;
  ASSIGN_OR_RETURN(const Access on_source, ReadAccess(*servers.source));
  ASSIGN_OR_RETURN(const bool is_selected,
                   IsSelected(*servers.source, preflight.plan.replication, on_source.table));
  if (!is_selected) return false;
  if (on_source.reads) {
    RETURN_IF_ERROR(findings.AddRows(Severity::kWarning, *servers.source, R"(
        SELECT DISTINCT 'job_stays', database,
               format('pg_cron''s jobs for database "%s" stay on the source', database),
               'Schedule them on the target once that database has moved.'
        FROM cron.job WHERE database <> current_database())"));
    ASSIGN_OR_RETURN(const std::string jobs, ReadJobs(*servers.source));
    if (jobs == "[]") return false;
  }
  ASSIGN_OR_RETURN(const Access on_target, ReadAccess(*servers.target));
  if (on_source.writes && on_target.writes) return true;
  findings.Warn("jobs_not_carried", "cron.job",
                on_target.table == 0 ? "pg_cron's jobs cannot be moved, as the target lacks pg_cron"
                                     : "pg_cron's jobs cannot be moved, as the role may not read "
                                       "and write all of table cron.job on both ends",
                "Schedule them on the target, and stop them on the source.");
  return false;
}

absl::Status StartJobs(pg::Connection& source, const pg::ConnectOptions& target) {
  ASSIGN_OR_RETURN(const std::string jobs, ReadJobs(source));
  // This needs a session without the replica role, since a trigger tells pg_cron of the change.
  ASSIGN_OR_RETURN(pg::Connection session, pg::Connection::Open(target));
  return Annotate(session
                      .QueryAll({{absl::StrFormat(kDeleteSql, kIsSameJobSql), {jobs}},
                                 {absl::StrFormat(kInsertSql, kIsSameJobSql), {jobs}}})
                      .status(),
                  "could not give the target pg_cron's jobs");
}

}  // namespace pgbarge::replicator
