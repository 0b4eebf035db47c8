#include "lib/state/state.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::state {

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

absl::Status MoveProgress(pg::Connection& target, const std::string& slot, Lsn from, Lsn to) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      UPDATE pgbarge.progress SET lsn = $3, updated_at = clock_timestamp()
      WHERE slot = $1 AND lsn = $2)",
                                                         {slot, from.ToString(), to.ToString()}));
  if (result.affected_rows() == 1) return absl::OkStatus();
  return Refusal(absl::StrFormat("the position of slot \"%s\" in table \"pgbarge.progress\" is no "
                                 "longer %s",
                                 slot, from.ToString()),
                 "Make sure that no other process applies this replication, then run again.");
}

std::string RecordConflictSql(const std::string& slot, const std::string& kind,
                              const catalog::TableName& table, const ConflictValues& values) {
  return absl::StrFormat(
      "INSERT INTO pgbarge.conflicts (slot, kind, table_schema, table_name, commit_lsn, key, "
      "lost_row) "
      "VALUES (%s, %s, %s, %s, %s, %s, %s)",
      pg::QuoteLiteral(slot), pg::QuoteLiteral(kind), pg::QuoteLiteral(table.schema),
      pg::QuoteLiteral(table.name), values.commit_lsn, values.key, values.lost_row);
}

}  // namespace pgbarge::state
