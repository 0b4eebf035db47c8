#include "lib/apply/sql/deferrable.h"

#include "absl/strings/str_format.h"
#include "lib/apply/sql/find_conflict.h"
#include "lib/apply/sql/fragments.h"
#include "lib/state/conflicts.h"

namespace pgbarge::apply {
namespace {

constexpr const char* kTracked = "pg_temp.pgbarge_written";

// The expression for the commit LSN that BuildDeferredCheck() takes as its parameter.
std::string Since(const TablePlan& plan) {
  return plan.runs_as_owner ? "(SELECT lsn FROM coalesce($1) input (lsn pg_catalog.pg_lsn))" : "$1";
}

// A FROM and WHERE clause: each tracked row `v`, with its values in `fresh`, and the tableoid and
// ctid of each `other` row that it conflicts with.
std::string TrackedConflicts(const TablePlan& plan) {
  return absl::StrFormat(
      "%s v, LATERAL (SELECT t.* FROM %s t WHERE %s OFFSET 0) fresh, LATERAL (%s) other "
      "WHERE %s AND v.commit_lsn OPERATOR(pg_catalog.>=) %s AND NOT %s",
      kTracked, plan.target.OnlySql(), IsAt("v"), ConflictsWithRowSql(plan.constraints.deferrable),
      Equals("v.root", absl::StrCat(plan.target.oid, "::pg_catalog.oid")), Since(plan),
      IsSameRow("other", "v"));
}

std::string InFresh(const ColumnPlan& column) { return "fresh." + Name(column); }

// Deletes and records the loser of each conflict between a tracked row and an older one. An updated
// row cannot lose, as it is too late to give it its old values back.
Statement RemoveLosers(const TablePlan& plan, const Policy& policy) {
  const bool overwrites = policy.on_conflict == OnConflict::kOverwrite;
  const std::string losers = absl::StrFormat(
      "SELECT %1$s.oid, %1$s.tid, v.inserted, %2$s AS key FROM %3$s AND %4$s AND NOT %5$s",
      overwrites ? "other" : "v", JsonObject(plan.key, InFresh), TrackedConflicts(plan),
      overwrites ? "true" : "v.inserted", IsTrackedSql("other", Since(plan)));
  const std::string removal = absl::StrFormat(
      "WITH removed AS (DELETE FROM %s t USING (%s OFFSET 0) loser WHERE %s "
      "RETURNING loser.inserted, loser.key, %s AS lost_row) ",
      plan.target.OnlySql(), losers, IsAt("loser"), TargetRowJson(plan));
  return BuildRecord({.kind = "CASE WHEN inserted THEN 'insert_exists' ELSE 'update_exists' END",
                      .resolution = overwrites ? state::kOverwritten : state::kSkipped,
                      .commit_lsn = Since(plan),
                      .key = "key",
                      .lost_row = "lost_row"},
                     "removed", removal);
}

}  // namespace

std::vector<std::string> StartTrackingSql() {
  return {absl::StrCat("CREATE TABLE IF NOT EXISTS ", kTracked,
                       " (root pg_catalog.oid, commit_lsn pg_catalog.pg_lsn, oid pg_catalog.oid, "
                       "tid pg_catalog.tid, inserted boolean) ON COMMIT DELETE ROWS"),
          absl::StrCat("CREATE INDEX IF NOT EXISTS pgbarge_written_since ON ", kTracked,
                       " (root, commit_lsn)"),
          absl::StrCat("CREATE INDEX IF NOT EXISTS pgbarge_written_at ON ", kTracked, " (tid)")};
}

std::string ShareTrackingSql(const std::string& role) {
  return absl::StrCat("GRANT SELECT, INSERT ON ", kTracked, " TO ", pg::QuoteIdentifier(role));
}

std::string TrackSql(const TablePlan& plan, absl::string_view written, absl::string_view changes,
                     bool inserted) {
  return absl::StrFormat(
      "INSERT INTO %s SELECT %d, (SELECT pg_catalog.max(commit_lsn) FROM %s), tableoid, ctid, %s "
      "FROM %s",
      kTracked, plan.target.oid, changes, inserted ? "true" : "false", written);
}

std::string IsTrackedSql(const std::string& alias, absl::string_view since) {
  return absl::StrFormat(
      "EXISTS (SELECT FROM %s ours WHERE %s AND ours.commit_lsn OPERATOR(pg_catalog.>=) %s OFFSET "
      "0)",
      kTracked, IsSameRow("ours", alias), since);
}

std::vector<Statement> BuildDeferredCheck(const TablePlan& plan, const Policy& policy) {
  std::vector<Statement> statements;
  if (policy.on_conflict != OnConflict::kStop) statements.push_back(RemoveLosers(plan, policy));
  statements.push_back({.sql = absl::StrFormat("SELECT v.inserted, %s, other.name FROM %s LIMIT 1",
                                               KeyText(plan.key, InFresh), TrackedConflicts(plan)),
                        .columns = "inserted boolean, key pg_catalog.text, name pg_catalog.text",
                        .result = {.finds = true}});
  return statements;
}

}  // namespace pgbarge::apply
