#include "lib/tablesync/copy_plan.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/owner_code.h"
#include "lib/catalog/types.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"

namespace pgbarge::tablesync {
namespace {

// The target holds 1,000 rows of a binary COPY in memory, however wide they are.
constexpr uint64_t kMaxBinaryRowBytes = 256 * kKiB;

// $1 has each table once for each of its leaves in $2. Statistics are scaled to today's size.
constexpr const char* kSizesSql = R"(
    SELECT root, sum(pg_table_size(oid)), max(pages),
           sum(CASE WHEN reltuples > 0 AND relpages > 0
                    THEN reltuples / relpages * pages END)::int8,
           (SELECT coalesce(extcondition[array_position(extconfig, root)], '') FROM pg_extension
            WHERE root = ANY (extconfig))
    FROM ROWS FROM (unnest($1::oid[]), unnest($2::oid[])) leaves (root, oid)
    JOIN pg_class USING (oid),
    LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int AS pages) now
    GROUP BY root)";

constexpr const char* kTruncatableSql = R"(
    SELECT oid FROM pg_class
    WHERE oid = ANY ($1) AND relkind = 'r' AND has_table_privilege(oid, 'TRUNCATE')
      AND oid NOT IN (SELECT confrelid FROM pg_constraint)
      AND NOT EXISTS (SELECT FROM pg_publication))";

// The items of the lists in a CopyPlan.
struct CopiedColumns {
  void Add(const std::string& value, const std::string& name, const catalog::Type& stored) {
    read.push_back(value);
    written.push_back(pg::QuoteIdentifier(name));
    staged_columns.push_back(absl::StrCat(
        written.back(), " ", stored.holds_domain ? "pg_catalog.text" : stored.base_sql));
    staged_values.push_back(absl::StrCat(written.back(), "::", stored.base_sql));
  }

  std::vector<std::string> read;
  std::vector<std::string> written;
  std::vector<std::string> staged_columns;
  std::vector<std::string> staged_values;
};

absl::Status LacksColumn(const catalog::TableName& table, const std::string& column,
                         const std::string& type) {
  return Refusal(
      absl::StrFormat("table %s on the target has no column \"%s\"", table.ToString(), column),
      absl::StrFormat("Run on the target, with any default that the source has: ALTER TABLE %s ADD "
                      "COLUMN %s %s;",
                      table.Quoted(), pg::QuoteIdentifier(column), type));
}

absl::Status Measure(pg::Connection& source, std::map<Oid, CopyPlan>& plans) {
  std::vector<Oid> roots;
  std::vector<Oid> leaves;
  for (const auto& [oid, plan] : plans) {
    roots.insert(roots.end(), plan.source.leaves.size(), oid);
    absl::c_copy(plan.source.leaves, std::back_inserter(leaves));
  }
  ASSIGN_OR_RETURN(const pg::Result sizes,
                   source.Query(kSizesSql, {pg::ArrayLiteral(roots), pg::ArrayLiteral(leaves)}));
  for (const pg::Row row : sizes.rows()) {
    CopyPlan& plan = plans[row.ObjectId(0)];
    plan.counts.size = row.Int(1);
    plan.pages = row.Int(2);
    plan.counts.estimated_rows = row.Int(3);
    plan.is_of_extension = !row.IsNull(4);
    plan.extension_filter = row.Text(4);
    plan.needs_query |= !plan.extension_filter.empty();
    plan.binary &= plan.counts.size <= kMaxBinaryRowBytes * std::max({plan.counts.estimated_rows,
                                                                      plan.pages, uint64_t{1000}});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<Oid>> FindTruncatable(pg::Connection& target,
                                              const catalog::Catalog& on_target) {
  std::vector<Oid> oids;
  for (const auto& [name, table] : on_target.tables) {
    if (!table.has_replica_triggers) oids.push_back(table.oid);
  }
  ASSIGN_OR_RETURN(const pg::Result result,
                   target.Query(kTruncatableSql, {pg::ArrayLiteral(oids)}));
  return result.ObjectIds();
}

}  // namespace

std::string CopyPlan::ReadSql(size_t part) const {
  std::vector<std::string> conditions;
  if (!row_filter.empty()) conditions.push_back("(" + row_filter + ")");
  // The last part has no end, as the table's size was not read in the snapshot.
  if (part > 0) conditions.push_back(absl::StrFormat("ctid >= '(%d,0)'", pages * part / parts));
  if (part + 1 < parts) {
    conditions.push_back(absl::StrFormat("ctid < '(%d,0)'", pages * (part + 1) / parts));
  }
  std::string rows = absl::StrFormat("%s (%s)", source.name.Quoted(), source_columns);
  if (access() == source::Access::kQuery) {
    // An extension's filter may name its table.
    rows = absl::StrFormat(
        "(SELECT %s FROM %s t %s %s)", source_columns,
        extension_filter.empty()
            ? source::RowsSql(source)
            : absl::StrFormat("(SELECT * FROM %s %s %s)", source::RowsSql(source),
                              pg::QuoteIdentifier(source.name.name), extension_filter),
        conditions.empty() ? "" : "WHERE", absl::StrJoin(conditions, " AND "));
  }
  return absl::StrFormat("COPY %s TO STDOUT (FORMAT %s)", rows, binary ? "binary" : "text");
}

absl::StatusOr<CopyPlan> PlanColumns(const source::PublishedTable& table,
                                     const catalog::Catalog& source, const catalog::Catalog& target,
                                     const mapping::TableMapping& mapping) {
  const catalog::TableName target_name = mapping.TargetTable(table.name);
  if (target.Find(target_name) == nullptr) {
    return Refusal(
        absl::StrFormat("table %s does not exist on the target", target_name.ToString()),
        "If it was renamed on the source, rename it on the target too. Otherwise create it.");
  }
  CopyPlan plan = {.source = source.tables.at(table.name),
                   .target = target.tables.at(target_name),
                   .sent_columns = SentColumns(table, source.tables.at(table.name)),
                   .row_filter = table.row_filter,
                   .own_rows = mapping.OwnRowsSql(table.name)};
  CopiedColumns columns;
  for (const catalog::Column& column : plan.source.columns) {
    if (!table.columns.empty() && !table.columns.contains(column.name)) continue;
    const catalog::Column* target_column = plan.target.FindColumn(column.name);
    if (target_column == nullptr ? column.generated : target_column->generated) continue;
    if (target_column == nullptr)
      return LacksColumn(target_name, column.name, mapping::TargetSql(mapping, column.type_sql));
    const catalog::Type& sent = source.types.at(column.type_oid);
    const catalog::Type& stored = target.types.at(target_column->type_oid);
    columns.Add(pg::QuoteIdentifier(column.name), column.name, stored);
    plan.needs_query |= column.generated;
    plan.binary &= !sent.binary_form.empty() && sent.binary_form == stored.binary_form &&
                   !catalog::HasUnreadableInterval(sent, source.version, target.version);
  }
  for (const mapping::Share& share : mapping.SharesOf(table.name)) {
    const catalog::Column* column = plan.target.FindColumn(share.column);
    if (column == nullptr) return LacksColumn(target_name, share.column, share.type);
    if (column->generated ||
        absl::c_linear_search(columns.written, pg::QuoteIdentifier(share.column)))
      continue;
    const catalog::Type& stored = target.types.at(column->type_oid);
    const bool is_built_in = stored.built_in.oid == stored.base.oid;
    columns.Add(absl::StrCat(pg::QuoteLiteral(share.value),
                             "::", is_built_in ? stored.base_sql : "pg_catalog.text"),
                share.column, stored);
    plan.needs_query = true;
    plan.binary &= is_built_in;
  }
  plan.source_columns = absl::StrJoin(columns.read, ", ");
  plan.target_columns = absl::StrJoin(columns.written, ", ");
  plan.staged_columns = absl::StrJoin(columns.staged_columns, ", ");
  plan.staged_values = absl::StrJoin(columns.staged_values, ", ");
  plan.needs_query |= columns.read.empty() || !plan.row_filter.empty() ||
                      plan.source.kind == catalog::Table::Kind::kPartitioned;
  plan.runs_as_owner = catalog::WritingRunsOwnerCode(plan.target, [&](const std::string& name) {
    return absl::c_linear_search(columns.written, pg::QuoteIdentifier(name));
  });
  plan.binary &= !plan.runs_as_owner;
  return plan;
}

size_t CountParts(const CopyPlan& plan, uint64_t split_size, size_t connections) {
  // A part is read by a query with a range of ctids, which source::RowsSql() may lack.
  if (!plan.extension_filter.empty() || plan.source.owner.has_code_in_planning ||
      connections <= 1 || plan.counts.size <= split_size) {
    return 1;
  }
  // More parts than connections even out dense and sparse stretches.
  const uint64_t rounds = std::min<uint64_t>(plan.counts.size / split_size / connections + 1, 8);
  return std::clamp<uint64_t>(plan.pages, 1, rounds * connections);
}

absl::StatusOr<std::vector<CopyPlan>> PlanCopies(pg::Connection& source, pg::Connection& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const mapping::TableMapping& mapping,
                                                 uint64_t split_size, size_t connections) {
  const std::vector<catalog::TableName> names = Collect(tables, &source::PublishedTable::name);
  ASSIGN_OR_RETURN(const catalog::Catalog on_source, catalog::ReadCatalog(source, names));
  ASSIGN_OR_RETURN(const catalog::Catalog on_target,
                   catalog::ReadCatalog(target, mapping.TargetTables(names)));
  std::map<Oid, CopyPlan> by_oid;
  for (const source::PublishedTable& table : tables) {
    ASSIGN_OR_RETURN(by_oid[table.oid], PlanColumns(table, on_source, on_target, mapping));
  }
  RETURN_IF_ERROR(Measure(source, by_oid));
  ASSIGN_OR_RETURN(const std::set<Oid> truncatable, FindTruncatable(target, on_target));

  std::vector<CopyPlan> plans;
  for (auto& [oid, plan] : by_oid) {
    plan.may_truncate = plan.TargetFilterSql().empty() && truncatable.contains(plan.target.oid);
    plan.parts = CountParts(plan, split_size, connections);
    plans.push_back(std::move(plan));
  }
  absl::c_stable_sort(plans,
                      [](const auto& a, const auto& b) { return a.counts.size > b.counts.size; });
  return plans;
}

std::vector<std::string> SentColumns(const source::PublishedTable& published,
                                     const catalog::Table& table) {
  std::vector<std::string> names = Collect(table.columns, &catalog::Column::name);
  std::erase_if(names, [&](const std::string& name) {
    return !published.columns.empty() && !published.columns.contains(name);
  });
  return names;
}

}  // namespace pgbarge::tablesync
