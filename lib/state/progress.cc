#include "lib/state/progress.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/state/fail.h"

namespace pgbarge::state {
namespace {

// Takes the columns skips and ddl_skips. The first has every marked transaction.
absl::StatusOr<Skips> ParseSkips(const pg::Row& row) {
  Skips skips;
  for (const Skip skip : {Skip::kAll, Skip::kSchemaChanges}) {
    const std::string array = row.Text(skip == Skip::kAll ? 0 : 1);
    for (const absl::string_view text :
         absl::StrSplit(array, absl::ByAnyChar("{,}"), absl::SkipEmpty())) {
      ASSIGN_OR_RETURN(const Lsn lsn, Lsn::Parse(text));
      skips[lsn] = skip;
    }
  }
  return skips;
}

}  // namespace

absl::Status StartProgress(pg::Connection& target, const std::string& slot, const Progress& start) {
  return target
      .Query(R"(
          INSERT INTO pgbarge.progress (slot, lsn, last_commit_lsn)
          VALUES ($1, $2, nullif($3, '')::pg_lsn))",
             {slot, start.position.ToString(),
              start.last_commit ? start.last_commit->lsn.ToString() : ""})
      .status();
}

absl::StatusOr<std::optional<Progress>> FindProgress(pg::Connection& target,
                                                     const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT lsn - '0/0', last_commit_lsn - '0/0',
             (extract(epoch FROM last_commit_time) * 1000000)::int8,
             (extract(epoch FROM coalesce(as_of, updated_at)) * 1000000)::int8
      FROM pgbarge.progress WHERE slot = $1)",
                                                         {slot}));
  if (result.empty()) return std::nullopt;
  const pg::Row row = result.front();
  Progress progress = {.position = Lsn(row.Int(0)), .as_of = absl::FromUnixMicros(row.Int(3))};
  if (!row.IsNull(1)) {
    progress.last_commit = {.lsn = Lsn(row.Int(1)), .time = absl::FromUnixMicros(row.Int(2))};
  }
  return progress;
}

absl::Status FlushProgress(pg::Connection& target, const std::string& slot) {
  // This UPDATE changes nothing, but it waits for the row's lock, and its commit flushes all WAL
  // before it.
  return target.Query("UPDATE pgbarge.progress SET lsn = lsn WHERE slot = $1", {slot}).status();
}

absl::StatusOr<Skips> ReadSkips(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(
      const pg::Result result,
      target.Query("SELECT skips, ddl_skips FROM pgbarge.progress WHERE slot = $1", {slot}));
  return result.empty() ? Skips() : ParseSkips(result.front());
}

absl::StatusOr<std::optional<Lsn>> MarkSkip(pg::Connection& target, const std::string& slot,
                                            Lsn commit_lsn, Skip skip) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   target.Query(R"(
      UPDATE pgbarge.progress
      SET skips = ARRAY(SELECT DISTINCT skip FROM unnest(skips || $2::pg_lsn) skip
          WHERE skip >= lsn),
          ddl_skips = ARRAY(SELECT skip FROM unnest(ddl_skips) skip WHERE skip >= lsn AND skip <> $2
                            UNION SELECT $2 WHERE $3)
      WHERE slot = $1 RETURNING lsn)",
                                {slot, commit_lsn.ToString(), skip == Skip::kAll ? "f" : "t"}));
  if (result.empty()) return std::nullopt;
  return Lsn::Parse(result.front().Text(0));
}

// It runs for each batch, so it has few subqueries. Any new mark fails it, also one that is ahead.
pg::Request MoveProgressRequest(const std::string& slot, const ProgressMove& move) {
  static const std::string* const sql = new std::string(absl::StrFormat(
      R"(
      WITH moved AS (
          UPDATE pgbarge.progress
          SET lsn = $3, updated_at = clock_timestamp(),
              last_commit_lsn = CASE WHEN $4::pg_lsn = '0/0' THEN last_commit_lsn ELSE $4 END,
              last_commit_time = CASE WHEN $4 = '0/0' THEN last_commit_time ELSE $5 END,
              as_of = CASE WHEN $4 <> '0/0' THEN $5 WHEN lsn = $3 THEN as_of END
          WHERE slot = $1 AND lsn = $2
          RETURNING $2 > ALL (skips) OR skips <@ $6 AND ddl_skips <@ $7 AND ddl_skips @> $7 AS is_known)
      SELECT CASE WHEN count(*) = 0 THEN %s WHEN NOT bool_and(is_known) THEN %s
                  WHEN EXISTS (SELECT FROM pgbarge.writers WHERE slot = $1 AND lsn > greatest($2, $8))
                  THEN %s END
      FROM moved)",
      FailSql(kProgressMoved, R"(format('the position of slot "%s" in table "pgbarge.progress" '
                                            'is no longer %s', $1, $2))"),
      FailSql(kProgressOutdated, "'a transaction has just been marked to be skipped'"),
      FailSql(kProgressOutdated, "'a writer of an earlier process has just committed'")));
  std::vector<std::string> marks;
  std::vector<std::string> ddl_marks;
  for (const auto& [lsn, skip] : move.skips) {
    marks.push_back(lsn.ToString());
    if (skip == Skip::kSchemaChanges) ddl_marks.push_back(marks.back());
  }
  return {.sql = *sql,
          .parameters = {slot, move.from.ToString(), move.to.ToString(),
                         move.last_commit.lsn.ToString(),
                         absl::FormatTime(move.last_commit.time, absl::UTCTimeZone()),
                         pg::ArrayLiteral(marks), pg::ArrayLiteral(ddl_marks),
                         move.writers_ahead.ToString()},
          .name = "pgbarge_move_progress"};
}

}  // namespace pgbarge::state
