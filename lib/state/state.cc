#include "lib/state/state.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"

namespace pgbarge::state {
namespace {

absl::StatusOr<Skips> ParseSkips(const std::string& array) {
  Skips skips;
  for (const absl::string_view text :
       absl::StrSplit(array, absl::ByAnyChar("{,}"), absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(const Lsn lsn, Lsn::Parse(text));
    skips.insert(lsn);
  }
  return skips;
}

}  // namespace

absl::StatusOr<std::optional<Replication>> FindReplication(pg::Connection& target,
                                                           const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT source_system_id, source_database_oid, publication, publication_oid,
             owns_publication, owns_slot
      FROM pgbarge.replications WHERE slot = $1)",
                                                         {slot}));
  if (result.empty()) return std::nullopt;
  const pg::Row row = result.front();
  return Replication{.slot = slot,
                     .source_system_id = row.Text(0),
                     .source_database_oid = row.ObjectId(1),
                     .publication = row.Text(2),
                     .publication_oid = row.ObjectId(3),
                     .owns_publication = row.Bool(4),
                     .owns_slot = row.Bool(5)};
}

absl::Status InsertReplication(pg::Connection& target, const Replication& replication) {
  return target
      .Query(R"(
          INSERT INTO pgbarge.replications (slot, source_system_id, source_database_oid,
                                            publication, owns_publication, owns_slot)
          VALUES ($1, $2, $3, $4, $5, $6))",
             {replication.slot, replication.source_system_id,
              absl::StrCat(replication.source_database_oid), replication.publication,
              replication.owns_publication ? "t" : "f", replication.owns_slot ? "t" : "f"})
      .status();
}

absl::StatusOr<bool> LockIfIncomplete(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT FROM pgbarge.replications WHERE slot = $1 AND publication_oid IS NULL FOR UPDATE)",
                                                         {slot}));
  return !result.empty();
}

absl::Status DeleteReplication(pg::Connection& target, const std::string& slot) {
  return target.Query("DELETE FROM pgbarge.replications WHERE slot = $1", {slot}).status();
}

absl::Status StartProgress(pg::Connection& target, const std::string& slot, Oid publication_oid,
                           Lsn position) {
  return target
      .Query(R"(
          WITH completed AS (
              UPDATE pgbarge.replications SET publication_oid = $2 WHERE slot = $1 RETURNING slot)
          INSERT INTO pgbarge.progress (slot, lsn) SELECT slot, $3 FROM completed)",
             {slot, absl::StrCat(publication_oid), position.ToString()})
      .status();
}

absl::StatusOr<std::optional<Lsn>> SettleProgress(pg::Connection& target, const std::string& slot) {
  // A write: it queues behind the row's lock, and its commit flushes all WAL before it.
  ASSIGN_OR_RETURN(
      const pg::Result result,
      target.Query("UPDATE pgbarge.progress SET lsn = lsn WHERE slot = $1 RETURNING lsn", {slot}));
  if (result.empty()) return std::nullopt;
  return Lsn::Parse(result.front().Text(0));
}

absl::StatusOr<Skips> ReadSkips(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT array_agg(skip) FROM pgbarge.progress, unnest(skips) skip
      WHERE slot = $1 AND skip >= lsn)",
                                                         {slot}));
  return ParseSkips(result.front().Text(0));
}

absl::StatusOr<std::optional<Lsn>> MarkSkip(pg::Connection& target, const std::string& slot,
                                            Lsn commit_lsn) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      UPDATE pgbarge.progress
      SET skips = ARRAY(SELECT DISTINCT skip FROM unnest(skips || $2::pg_lsn) skip WHERE skip >= lsn)
      WHERE slot = $1 RETURNING lsn)",
                                                         {slot, commit_lsn.ToString()}));
  if (result.empty()) return std::nullopt;
  return Lsn::Parse(result.front().Text(0));
}

absl::StatusOr<Skips> MoveProgress(pg::Connection& target, const std::string& slot, Lsn from,
                                   Lsn to) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      UPDATE pgbarge.progress
      SET lsn = $3, updated_at = clock_timestamp(),
          skips = ARRAY(SELECT skip FROM unnest(skips) skip WHERE skip >= lsn)
      WHERE slot = $1 AND lsn = $2 RETURNING skips)",
                                                         {slot, from.ToString(), to.ToString()}));
  if (!result.empty()) return ParseSkips(result.front().Text(0));
  return Refusal(absl::StrFormat("the position of slot \"%s\" in table \"pgbarge.progress\" is no "
                                 "longer %s",
                                 slot, from.ToString()),
                 "Make sure that no other process applies this replication, then run again.");
}

}  // namespace pgbarge::state
