#include "lib/replicator/preflight/schema_hints.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/missing_objects.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Selects the labels of the enums in table $1, or in arrays or domains there, in their order.
constexpr const char* kLabelsSql = R"(
    SELECT enumtypid::regtype, enumlabel FROM pg_enum WHERE enumtypid IN (
        SELECT unnest(ARRAY[atttypid, typelem, typbasetype])
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1)
    ORDER BY enumtypid, enumsortorder)";

using Labels = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<Labels> ReadLabels(pg::Connection& server, Oid table,
                                  const mapping::TableMapping& mapping = {}) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Query(kLabelsSql, {absl::StrCat(table)}));
  Labels labels;
  for (const pg::Row row : result.rows())
    labels[mapping::TargetSql(mapping, row.Text(0))].push_back(row.Text(1));
  return labels;
}

void AddLabelStatements(const Labels& on_source, const Labels& on_target,
                        std::vector<std::string>& statements) {
  for (const auto& [type, labels] : on_target) {
    if (!on_source.contains(type)) continue;
    const std::vector<std::string>& wanted = on_source.at(type);
    for (size_t i = wanted.size(); i-- > 0;) {
      if (absl::c_linear_search(labels, wanted[i])) continue;
      const std::string label = pg::QuoteLiteral(wanted[i]);
      statements.push_back(labels.size() == wanted.size()
                               ? absl::StrFormat("ALTER TYPE %s RENAME VALUE %s TO %s;", type,
                                                 pg::QuoteLiteral(labels[i]), label)
                               : absl::StrFormat("ALTER TYPE %s ADD VALUE %s%s;", type, label,
                                                 i + 1 < wanted.size()
                                                     ? " BEFORE " + pg::QuoteLiteral(wanted[i + 1])
                                                     : ""));
    }
  }
}

}  // namespace

absl::StatusOr<std::string> FindDdlToRepeat(pg::Connection& source, pg::Connection& target,
                                            Oid table, const state::TableRecord& known,
                                            const mapping::TableMapping& mapping) {
  ASSIGN_OR_RETURN(auto on_source, catalog::DescribeTables(source, {known.name}));
  ASSIGN_OR_RETURN(auto on_target,
                   catalog::DescribeTables(target, {mapping.TargetTable(known.name)}));
  const catalog::Table& from = on_source[known.name];
  const catalog::Table& to = on_target[mapping.TargetTable(known.name)];
  if (from.oid != table || to.oid == 0) return "";

  std::vector<std::string> statements;
  std::vector<std::string> missing;
  const std::string alter = "ALTER TABLE " + to.root_sql;
  for (const catalog::Column& column : from.columns) {
    const catalog::Column* there = to.FindColumn(column.name);
    const std::string name = pg::QuoteIdentifier(column.name);
    if (there == nullptr) {
      if (!column.generated && !mapping.HasColumnList(known.name)) missing.push_back(column.name);
      continue;
    }
    if (const std::string type = mapping::TargetSql(mapping, column.type_sql);
        there->type_sql != type) {
      statements.push_back(
          absl::StrFormat("%1$s ALTER COLUMN %2$s TYPE %3$s USING %2$s::%3$s;", alter, name, type));
    }
    if (there->refuses_null && !column.refuses_null) {
      statements.push_back(absl::StrFormat("%s ALTER COLUMN %s DROP NOT NULL;", alter, name));
    }
  }
  if (!missing.empty()) {
    ASSIGN_OR_RETURN(statements.emplace_back(),
                     apply::MissingColumnsSql(source, table, missing, to, &known, mapping));
  }
  const auto shared = Collect(mapping.SharesOf(known.name), &mapping::Share::column);
  for (const catalog::Column& column : to.columns) {
    if (missing.empty() && !absl::c_linear_search(shared, column.name) && column.refuses_null &&
        !column.has_default && from.FindColumn(column.name) == nullptr) {
      statements.push_back(
          absl::StrFormat("%s DROP COLUMN %s;", alter, pg::QuoteIdentifier(column.name)));
    }
  }
  ASSIGN_OR_RETURN(const Labels wanted, ReadLabels(source, from.oid, mapping));
  ASSIGN_OR_RETURN(const Labels labels, ReadLabels(target, to.oid));
  AddLabelStatements(wanted, labels, statements);
  return absl::StrJoin(statements, " ");
}

}  // namespace pgbarge::replicator
