#include "lib/replicator/unpublished/whole_tables.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/publication_setup.h"
#include "lib/source/snapshot.h"
#include "lib/state/copies.h"
#include "lib/tablesync/copy_plan.h"
#include "lib/tablesync/load.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::replicator {
namespace {

// A standby has no rows of an unlogged table, so their size is not known there.
constexpr const char* kWholeTablesSql = R"(
    SELECT c.oid, nspname, relname, relpersistence = 'u',
           CASE WHEN relpersistence = 'u' AND pg_is_in_recovery() THEN 1
                WHEN pg_relation_size(c.oid) > 0 THEN pg_table_size(c.oid) END,
           relispartition, has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
                           AND NOT row_security_active(c.oid),
           pg_has_role(relowner, 'USAGE')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND (c.oid IN (%s) OR relpersistence = 'u' AND c.oid NOT IN (
        SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE classid = 'pg_class'::regclass AND deptype = 'e' AND objid <> ALL (coalesce(extconfig, '{}'))))
    ORDER BY 2, 3)";

// Returns the number of rows, a space, and a hash of them. It leaves a transaction open.
absl::StatusOr<std::string> BeginAndDigest(pg::Connection& server, const catalog::Table& table,
                                           const std::string& columns, const std::string& filter) {
  RETURN_IF_ERROR(source::BeginReading(server, "", table, source::Access::kQuery));
  ASSIGN_OR_RETURN(
      const pg::Result digest,
      server.Execute(absl::StrFormat(
          "SELECT count(*) || ' ' || coalesce(sum(hashtextextended(textin(record_out(ROW(%s))), "
          "0)), 0) FROM %s %s %s",
          columns, source::RowsSql(table), pg::QuoteIdentifier(table.name.name), filter)));
  return digest.front().Text(0);
}

absl::StatusOr<std::string> DigestTarget(pg::Connection& target, const tablesync::CopyPlan& plan) {
  ASSIGN_OR_RETURN(std::string digest, BeginAndDigest(target, plan.target, plan.target_columns,
                                                      plan.TargetFilterSql()));
  RETURN_IF_ERROR(target.Run("ROLLBACK"));
  return digest;
}

// Copies the rows of the source's open transaction, and records that they are pgbarge's.
absl::Status ReplaceRows(Sessions& sessions, const tablesync::CopyPlan& plan) {
  pg::Connection& target = sessions.target();
  ASSIGN_OR_RETURN(const auto unchecked, tablesync::FindUncheckedConstraints(target, plan.target));
  // The table's constraints may rely on the time zone.
  RETURN_IF_ERROR(target.Run(absl::StrCat(
      "BEGIN; SET LOCAL TimeZone TO DEFAULT;", unchecked.drop_sql,
      tablesync::WithTableRights(plan.target, "DELETE FROM " + plan.TargetRowsSql()))));
  tablesync::TableLoader loader(target, plan);
  RETURN_IF_ERROR(loader.Start(/*freeze=*/false));
  std::string rows;
  RETURN_IF_ERROR(sessions.source().CopyOut(plan.ReadSql(0), [&](absl::string_view row) {
    rows.append(row.data(), row.size());
    return rows.size() < 128 * kKiB ? absl::OkStatus() : loader.Put(std::exchange(rows, {}));
  }));
  RETURN_IF_ERROR(loader.Put(rows));
  RETURN_IF_ERROR(loader.Finish().status());
  RETURN_IF_ERROR(state::SaveCopies(target, sessions.replication().slot, catalog::kPgClass,
                                    {{plan.source.oid, {}}}));
  return target.Run(unchecked.restore_sql + "COMMIT");
}

absl::Status CheckMayWrite(pg::Connection& target, const catalog::Table& table) {
  ASSIGN_OR_RETURN(const pg::Result lacks, target.Query(R"(
      SELECT format('Run on the target: GRANT SELECT, INSERT, DELETE ON %s TO %I; or copy the rows yourself.', $1::regclass, current_user)
      WHERE NOT (has_table_privilege($1, 'INSERT') AND has_table_privilege($1, 'DELETE')))",
                                                        {absl::StrCat(table.oid)}));
  return lacks.empty() ? absl::OkStatus()
                       : Refusal("the role may not write it on the target", lacks.front().Text(0));
}

// Returns whether the rows were sent, or would be. It may leave transactions open.
absl::StatusOr<bool> SendTable(Sessions& sessions, const WholeTable& table,
                               const std::optional<state::Copy>& copy, Sending sending) {
  pg::Connection& target = sessions.target();
  const state::Replication& replication = sessions.replication();
  ASSIGN_OR_RETURN(
      auto plans,
      tablesync::PlanCopies(sessions.source(), target, {{.name = table.name, .oid = table.oid}},
                            replication.mapping, /*split_size=*/0, /*connections=*/1));
  tablesync::CopyPlan& plan = plans.front();
  plan.binary = false;
  ASSIGN_OR_RETURN(
      const std::string wanted,
      BeginAndDigest(sessions.source(), plan.source, plan.source_columns, plan.extension_filter));
  // A crash empties the target's unlogged tables, so what was sent before a restart is in doubt.
  const std::string source_digest = absl::StrCat(wanted, " ", target.server_started());
  const auto is_empty = [](const std::string& digest) { return absl::StartsWith(digest, "0 "); };
  if (copy ? copy->source_digest == source_digest : is_empty(wanted)) return false;
  ASSIGN_OR_RETURN(std::string present, DigestTarget(target, plan));
  const bool differs = present != wanted;
  if (differs && !is_empty(present) && !(copy && copy->IsUntouched(present))) {
    return Refusal("the target has other rows in it, which are never overwritten",
                   "To get the source's, delete them there.");
  }
  if (differs) {
    RETURN_IF_ERROR(CheckMayWrite(target, plan.target));
  }
  if (sending == Sending::kOnlyLook) return differs;
  if (differs) {
    RETURN_IF_ERROR(ReplaceRows(sessions, plan));
    ASSIGN_OR_RETURN(present, DigestTarget(target, plan));
    LOG(INFO) << "copied table " << table.name.ToString() << ", which no publication can have";
  }
  RETURN_IF_ERROR(state::SaveCopies(target, replication.slot, catalog::kPgClass,
                                    {{table.oid, {source_digest, present}}}));
  return differs;
}

}  // namespace

Finding WholeTable::NotSent(absl::string_view reason, absl::string_view hint) const {
  return {
      .severity = Severity::kWarning,
      .name = is_unlogged ? "unlogged_table" : "extension_table",
      .object = name.Unquoted(),
      .message = absl::StrFormat("table %s %s, and its rows are not copied: %s", name.ToString(),
                                 is_unlogged ? "is unlogged" : "belongs to an extension", reason),
      .fix = std::string(hint)};
}

absl::StatusOr<std::vector<WholeTable>> ListWholeTables(pg::Connection& source,
                                                        const state::Replication& replication) {
  std::vector<WholeTable> tables;
  if (!replication.owns_publication) return tables;
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query(absl::StrFormat(kWholeTablesSql, source::kUnpublishableSql), {}));
  if (result.empty()) return tables;
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   source::SelectTables(source, replication.selection(), result.ObjectIds()));
  ASSIGN_OR_RETURN(const auto filters,
                   source::ResolveFilters(source, replication.mapping.rules().filters, selected));
  for (const pg::Row row : result.rows()) {
    if (!selected.contains(row.ObjectId(0))) continue;
    WholeTable& table = tables.emplace_back(WholeTable{row.ObjectId(0),
                                                       {row.Text(1), row.Text(2)},
                                                       row.Bool(3),
                                                       static_cast<uint64_t>(row.Int(4)),
                                                       row.Bool(7)});
    if (row.Bool(5)) {
      // The target may divide the parent's rows differently, and have replicated ones in it.
      table.obstacle = "it is a partition, and only whole tables are";
      table.fix =
          absl::StrFormat("To have it replicated, run on the source: ALTER TABLE %s SET LOGGED;",
                          table.name.Quoted());
    } else if (filters.contains(table.oid)) {
      table.obstacle = "--where or --exclude-columns applies to it, and only whole tables are";
      table.fix = "Make it logged, or leave it out with --exclude-table-data.";
    } else if (table.is_unlogged && source.is_standby()) {
      table.obstacle = "a standby does not have them";
      table.fix = "Give its primary as --primary.";
    } else if (!row.Bool(6)) {
      table.obstacle = "the role may not read them all";
      table.fix =
          "Grant it SELECT on the source, and BYPASSRLS if the table has row-level security.";
    }
  }
  return tables;
}

absl::StatusOr<uint64_t> SendWholeTables(Sessions& sessions, const std::vector<WholeTable>& tables,
                                         Sending sending, Findings& findings) {
  if (tables.empty()) return 0;
  ASSIGN_OR_RETURN(const state::Copies copies,
                   state::ListCopies(*sessions.servers().target, sessions.replication().slot,
                                     catalog::kPgClass));
  uint64_t count = 0;
  for (const WholeTable& table : tables) {
    const auto copy =
        copies.contains(table.oid) ? std::optional(copies.at(table.oid)) : std::nullopt;
    if ((table.bytes == 0 && !copy) || !table.obstacle.empty()) continue;
    RETURN_IF_ERROR(sessions.Open());
    const absl::StatusOr<bool> sent = SendTable(sessions, table, copy, sending);
    // After an error of a server, a COPY may still be open.
    if (!sent.ok() && (IsInterruption(sent.status()) || !pg::SqlState(sent.status()).empty())) {
      return WithHint(Annotate(sent.status(), "could not copy table " + table.name.ToString()),
                      "To cut over without its rows, pass --accept-missing=" +
                          table.NotSent("", "").name + ":" + table.name.Unquoted());
    }
    RETURN_IF_ERROR(sessions.source().RollBack());
    count += static_cast<uint64_t>(sent.value_or(false));
    Findings refusal;
    refusal.Block("", "", sent.status());
    for (const Finding& reason : refusal.Sorted())
      findings.Add(table.NotSent(reason.message, reason.fix));
  }
  return count;
}

}  // namespace pgbarge::replicator
