#include "lib/cdc/consume/table_history.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::cdc {
namespace {

// The row of a system column is written by the CREATE alone. A rename or a move writes the row type
// again, ATTACH PARTITION each column, and a rewrite or a TRUNCATE gives the table another file.
constexpr const char* kFullySentSql = R"(
    WITH listed AS (SELECT * FROM unnest($2::oid[]) listed (oid))
    SELECT c.oid FROM pg_class c JOIN pg_type t ON t.oid = reltype
    JOIN pg_attribute created ON attrelid = c.oid AND attnum = -1
    WHERE c.oid = ANY ($3) AND relfilenode = c.oid AND CASE
        WHEN t.xmin = created.xmin AND t.cmin::text = created.cmin::text
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND (
              atthasmissing OR relispartition AND attnum = 1 AND attinhcount > 0
                AND NOT (xmin = created.xmin AND cmin::text = created.cmin::text)))
          AND ((SELECT puballtables FROM pg_publication WHERE oid = $1) OR relnamespace IN (TABLE listed)
               OR relispartition AND (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) IN (TABLE listed))
        THEN true ELSE pg_relation_size(c.oid) = 0 END)";

// Selects for each of the tables $3 whether it is new, and whether DDL may have changed its rows or
// taken it into publication members $4. A rewrite builds all indexes again.
constexpr const char* kRecentDdlSql = R"(
    WITH now AS (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 AS xid),
    span AS (SELECT xid, CASE $2::int8 WHEN 0 THEN (
        SELECT (xid - catalog_xmin::text::int8) & 4294967295 FROM pg_replication_slots WHERE slot_name = $1)
        ELSE xid - $2 END AS length FROM now),
    members AS (SELECT oid, prrelid AS object FROM span, pg_publication_rel WHERE oid = ANY ($4) AND {new} {schemas})
    SELECT c.oid, CASE
        WHEN (SELECT {new} FROM pg_attribute WHERE attrelid = c.oid AND attnum = -1) THEN 'created'
        WHEN (SELECT {new} FROM pg_type WHERE oid = reltype)
          OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = ANY (family) AND {new})
          OR EXISTS (SELECT FROM members WHERE object = ANY (family || relnamespace))
          OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing AND {new})
          OR (SELECT {new} FROM pg_class WHERE oid = c.oid) AND relfilenode <> c.oid AND NOT EXISTS (
              SELECT FROM pg_class WHERE NOT {new} AND oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid))
        THEN 'altered' END
    FROM span, pg_class c, LATERAL (SELECT c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid)) up (family)
    WHERE c.oid = ANY ($3)
    UNION ALL SELECT oid, 'member' FROM members)";

}  // namespace

DdlEffect CompareLeaves(Oid oid, const source::SurveyedTable& before,
                        const source::SurveyedTable& now, bool has_all_tables) {
  DdlEffect effect = {.may_have_left = before.sent_as != now.sent_as ||
                                       (before.member != 0 && before.member != now.member)};
  if (before.signature == now.signature) return effect;
  const catalog::SignatureChange change =
      catalog::CompareSignatures(before.signature, now.signature);
  // A rewrite by ALTER TABLE makes a new TOAST table. TRUNCATE and VACUUM FULL keep the old one.
  const bool may_be_rewritten =
      change.has_other_files && (before.toast == 0 || before.toast != now.toast);
  const bool has_moved = catalog::HasMoved(before.signature, now.signature);
  if (now.sent_as != oid) {
    // Nothing is sent for the TRUNCATE of a partition that is published through its root.
    effect.may_have_left |= change.has_other_files || has_moved;
  } else if (before.member == 0) {
    // Only a table that the publication lists cannot be made unlogged.
    effect.may_have_left |= may_be_rewritten || (has_moved && !has_all_tables);
  }
  if (change.has_other_meaning || (may_be_rewritten && change.has_other_columns)) {
    effect.altered = Sync::kStale;
  } else if (now.last_default > change.columns_before ||
             (change.has_other_files && change.columns_after > change.columns_before)) {
    effect.altered = Sync::kAgain;
  }
  return effect;
}

absl::StatusOr<std::set<Oid>> FindFullySent(pg::Connection& source, Oid publication,
                                            const std::vector<source::PublishedObject>& members,
                                            const std::set<Oid>& tables) {
  if (tables.empty()) return tables;
  const absl::StatusOr<pg::Result> result = source.Query(
      kFullySentSql, {absl::StrCat(publication),
                      pg::ArrayLiteral(Collect(members, &source::PublishedObject::object_oid)),
                      pg::ArrayLiteral(tables)});
  if (pg::LostLockWait(result.status())) return std::set<Oid>();
  RETURN_IF_ERROR(result.status());
  return result->ObjectIds();
}

absl::StatusOr<RecentDdl> FindRecentDdl(pg::Connection& source, const std::string& slot,
                                        uint64_t horizon, const source::TableSurvey& survey) {
  const char* const schemas = source.server_version() >= 150000
                                  ? "UNION ALL SELECT oid, pnnspid FROM span, "
                                    "pg_publication_namespace WHERE oid = ANY ($4) AND {new}"
                                  : "";
  const std::string sql = absl::StrReplaceAll(
      absl::StrReplaceAll(kRecentDdlSql, {{"{schemas}", schemas}}),
      {{"{new}", "((span.xid - xmin::text::int8) & 4294967295 <= span.length)"}});
  ASSIGN_OR_RETURN(
      const pg::Result result,
      source.Query(
          sql,
          {slot, absl::StrCat(horizon),
           pg::ArrayLiteral(Collect(survey.tables, [](const auto& entry) { return entry.first; })),
           pg::ArrayLiteral(Collect(survey.members, &source::PublishedObject::oid))}));
  RecentDdl recent;
  for (const pg::Row row : result.rows()) {
    if (row.Text(1) == "created") recent.created.insert(row.ObjectId(0));
    if (row.Text(1) == "altered") recent.altered.insert(row.ObjectId(0));
    if (row.Text(1) == "member") recent.members.insert(row.ObjectId(0));
  }
  return recent;
}

}  // namespace pgbarge::cdc
