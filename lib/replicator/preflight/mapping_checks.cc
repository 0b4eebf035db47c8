#include "lib/replicator/preflight/mapping_checks.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/source/snapshot.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

void CheckNamesAreDistinct(const Selection& selection, const mapping::TableMapping& mapping,
                           Findings& findings) {
  std::map<catalog::TableName, catalog::TableName> sources;
  for (const Oid oid : selection.WithAncestors(selection.selected)) {
    if (!selection.relations.contains(oid)) continue;
    const catalog::TableName& name = selection.relations.at(oid).name;
    const auto [taken, is_free] = sources.emplace(mapping.TargetTable(name), name);
    if (is_free) continue;
    findings.Block(
        "name_taken", taken->first.Unquoted(),
        Refusal(absl::StrFormat("tables %s and %s would both become %s", taken->second.ToString(),
                                name.ToString(), taken->first.ToString()),
                "Give one another name with --rename-table, or leave it out. To merge them, give "
                "each its own --slot and a --shared-by."));
  }
}

// Returns each pattern with the name of its flag.
std::vector<std::pair<const char*, catalog::Pattern>> TablePatterns(const mapping::Rules& rules) {
  std::vector<std::pair<const char*, catalog::Pattern>> patterns;
  patterns.reserve(rules.tables.size());
  for (const mapping::Rename& rename : rules.tables)
    patterns.emplace_back("--rename-table", rename.pattern);
  for (const mapping::ShareRule& rule : rules.shares) {
    for (const catalog::Pattern& pattern : rule.tables)
      patterns.emplace_back("--shared-by", pattern);
  }
  return patterns;
}

// A table's pattern that is `remembered` has matched before, and its table may be gone or renamed.
absl::Status CheckPatternsMatch(pg::Connection& source, const mapping::Rules& rules,
                                const mapping::Rules& remembered, Findings& findings) {
  const auto block = [&](absl::string_view flag, const catalog::Pattern& pattern) {
    findings.Block(
        "no_match", pattern.text,
        Refusal(absl::StrFormat("%s: pattern %s matches nothing on the source", flag, pattern.text),
                "Name a table with its schema, and put capitals in double quotes, as in "
                "'\"Sales\".\"Orders\"'."));
  };
  for (const mapping::Rename& rename : rules.schemas) {
    ASSIGN_OR_RETURN(
        const pg::Result schemas,
        source.Query(R"(SELECT FROM pg_namespace WHERE nspname ~ $1 COLLATE "default")",
                     {rename.pattern.table}));
    if (schemas.empty()) block("--rename-schema", rename.pattern);
  }
  const auto old =
      CollectSet(TablePatterns(remembered), [](const auto& entry) { return entry.second.text; });
  ASSIGN_OR_RETURN(const auto tables, catalog::ListRelations(source));
  for (const auto& [flag, pattern] : TablePatterns(rules)) {
    if (old.contains(pattern.text)) continue;
    ASSIGN_OR_RETURN(const std::set<Oid> matches, Annotate(catalog::Match(source, pattern), flag));
    if (absl::c_none_of(matches, [&](Oid oid) { return tables.contains(oid); }))
      block(flag, pattern);
  }
  return absl::OkStatus();
}

// Where the source has the column of a share, all rows that it sends must have the share's value.
absl::Status CheckSourceRows(pg::Connection& source, const source::PublishedTable& published,
                             const catalog::Table& table, const mapping::Share& share,
                             Findings& findings) {
  absl::StatusOr<pg::Result> others =
      source::BeginReading(source, "", table, source::Access::kQuery).ok()
          ? source.Execute(
                absl::StrFormat("SELECT FROM %1$s t WHERE (%2$s) AND (%3$s < %4$s OR %3$s > %4$s "
                                "OR %3$s IS NULL) LIMIT 1",
                                source::RowsSql(table),
                                published.row_filter.empty() ? "true" : published.row_filter,
                                pg::QuoteIdentifier(share.column), pg::QuoteLiteral(share.value)))
          : pg::Result();
  if (IsInterruption(others.status())) return others.status();
  RETURN_IF_ERROR(source.RollBack());
  if (others.ok() && others->empty()) return absl::OkStatus();
  findings.Block(
      "rows_not_in_share", table.name.Unquoted(),
      Refusal(others.ok()
                  ? absl::StrFormat("table %s on the source has rows whose %s is not %s",
                                    table.name.ToString(), share.column, share.value)
                  : absl::StrFormat("could not look for the value of --shared-by in table %s: %s",
                                    table.name.ToString(), FirstLine(others.status())),
              "Correct --shared-by, or send only the rows that it names, with --where."));
  return absl::OkStatus();
}

absl::Status CheckSharedTarget(pg::Connection& target, const state::Replication& replication,
                               const catalog::TableName& name, const catalog::Table& table,
                               Findings& findings) {
  const std::vector<mapping::Share> shares = replication.mapping.SharesOf(name);
  ASSIGN_OR_RETURN(const pg::Result others,
                   target.Query(R"(
      SELECT slot FROM pgbarge.tables WHERE slot <> $1 AND target_table = $2::oid)",
                                {replication.slot, absl::StrCat(table.oid)}));
  for (const pg::Row row : others.rows()) {
    ASSIGN_OR_RETURN(const auto other, state::FindReplication(target, row.Text(0)));
    if (!other || other->mapping.flags().shared_by.empty() ||
        other->mapping.SharesOf(name) != shares)
      continue;
    findings.Block("share_taken", table.name.Unquoted(),
                   Refusal(absl::StrFormat("slot \"%s\" has the same --shared-by in table %s",
                                           other->slot, table.name.ToString()),
                           "Give each source a value of its own."));
  }
  for (const catalog::Index& index : table.indexes) {
    const auto columns = Collect(index.keys, &catalog::Index::Key::column);
    if (!index.unique || absl::c_any_of(shares, [&](const mapping::Share& share) {
          return absl::c_linear_search(columns, share.column);
        }))
      continue;
    findings.Warn("key_not_shared", table.name.Unquoted(),
                  absl::StrFormat("the key (%s) of table %s on the target lacks the column of "
                                  "--shared-by, so the rows of two sources can conflict",
                                  absl::StrJoin(columns, ", "), table.name.ToString()),
                  "Add the column to that key, unless the sources' values never meet.");
  }
  return absl::OkStatus();
}

absl::Status CheckShares(Servers& servers, const StartPlan& plan, Findings& findings) {
  const mapping::TableMapping& mapping = plan.replication.mapping;
  const std::vector<catalog::TableName> names = NamesOf(plan.tables);
  ASSIGN_OR_RETURN(auto on_source, catalog::DescribeTables(*servers.source, names));
  ASSIGN_OR_RETURN(const auto on_target,
                   catalog::DescribeTables(*servers.target, mapping.TargetTables(names)));
  ASSIGN_OR_RETURN(const int version, state::InstalledVersion(*servers.target));
  for (const source::PublishedTable& table : plan.tables) {
    const std::vector<mapping::Share> shares = mapping.SharesOf(table.name);
    for (const mapping::Share& share : shares) {
      if (on_source[table.name].FindColumn(share.column) == nullptr) continue;
      RETURN_IF_ERROR(
          CheckSourceRows(*servers.source, table, on_source[table.name], share, findings));
    }
    const auto there = on_target.find(mapping.TargetTable(table.name));
    if (shares.empty() || there == on_target.end() || version == 0) continue;
    RETURN_IF_ERROR(
        CheckSharedTarget(*servers.target, plan.replication, table.name, there->second, findings));
  }
  return absl::OkStatus();
}

// Selects the identity, the schema and the code of each routine whose body is a string.
constexpr const char* kRoutinesSql = R"(
    SELECT identity, schema, concat(array_to_string(proconfig, '; '), '; ', prosrc)
    FROM pg_proc p, pg_identify_object(p.tableoid, p.oid, 0)
    WHERE p.oid >= 16384 AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
      AND schema !~ '^(pg_temp|pgbarge(_capture|_fence)?$)'
      AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = p.tableoid AND deptype = 'e'))";

}  // namespace

absl::Status CheckCanMap(const Servers& servers, const state::Replication& replication) {
  const source::Filters& filters = replication.mapping.rules().filters;
  if (!filters.empty() && !replication.owns_publication) {
    return Refusal(
        absl::StrFormat("publication \"%s\" exists, and is used as it is", replication.publication),
        "Leave out --where, --exclude-columns and --exclude-table-data, or give a new "
        "--publication.");
  }
  if (filters.has_rows_or_columns() && servers.source->server_version() < 150000) {
    return Refusal("--where and --exclude-columns need PostgreSQL 15 or later on the source",
                   "Leave them out, or upgrade the source.");
  }
  const std::string flags = absl::StrJoin(mapping::ToArguments(replication.mapping.flags()), " ");
  if (!replication.mapping.reshapes() || !servers.target.ok() ||
      absl::c_all_of(flags, absl::ascii_isascii) ||
      EncodingOfValues(servers) == servers.source->Setting("client_encoding"))
    return absl::OkStatus();
  return Refusal(
      absl::StrFormat("between databases in encoding %s, new names and shares must be ASCII",
                      EncodingOfValues(servers)),
      "Match any other character of an old name with *.");
}

absl::Status CheckMapping(Servers& servers, const Facts& facts, const StartPlan& plan,
                          Findings& findings) {
  const mapping::TableMapping& mapping = plan.replication.mapping;
  if (mapping.renames()) {
    ASSIGN_OR_RETURN(const Selection selection, ReadSelection(*servers.source, plan.replication));
    CheckNamesAreDistinct(selection, mapping, findings);
  }
  const bool is_known = facts.record && (facts.is_set_up() || facts.record->resyncs) &&
                        facts.record->mapping.flags() == mapping.flags();
  if (is_known || !mapping.reshapes()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckPatternsMatch(
      *servers.source, mapping.rules(),
      facts.is_set_up() ? facts.record->mapping.rules() : mapping::Rules(), findings));
  return mapping.has_shares() ? CheckShares(servers, plan, findings) : absl::OkStatus();
}

absl::Status CheckRoutineBodies(Servers& servers, const mapping::TableMapping& mapping,
                                Findings& findings) {
  if (!mapping.renames()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result on_source, servers.source->Query(kRoutinesSql, {}));
  ASSIGN_OR_RETURN(const pg::Result on_target, servers.target->Query(kRoutinesSql, {}));
  std::map<std::string, std::string> bodies;
  for (const pg::Row row : on_target.rows()) bodies[row.Text(0)] = row.Text(2);
  for (const pg::Row row : on_source.rows()) {
    const std::string identity = mapping::TargetSql(mapping, row.Text(0));
    const std::string name = mapping::FindRenamedName(
        mapping, bodies.emplace(identity, row.Text(2)).first->second, row.Text(1));
    if (name.empty()) continue;
    findings.Warn("old_name_in_routine", identity,
                  absl::StrFormat("routine %s names %s, which has another name on the target",
                                  identity, name),
                  "Its body is copied as it is. Correct it on the target, with CREATE OR REPLACE.");
  }
  return absl::OkStatus();
}

void NoteMapping(const StartPlan& plan, Findings& findings) {
  const mapping::TableMapping& mapping = plan.replication.mapping;
  std::map<Oid, const source::UserTable*> changed;
  for (const auto* tables : {&plan.publication.to_publish, &plan.to_republish}) {
    for (const source::UserTable& table : *tables) changed[table.oid] = &table;
  }
  for (source::PublishedTable table : plan.tables) {
    const bool is_changed = changed.contains(table.oid);
    if (is_changed) table = source::AsPublished(*changed.at(table.oid));
    std::vector<std::string> effects;
    if (mapping.TargetTable(table.name) != table.name)
      effects.push_back("becomes " + mapping.TargetTable(table.name).ToString());
    if (!table.row_filter.empty()) effects.push_back("sends the rows where " + table.row_filter);
    if (table.has_column_list) {
      effects.push_back(
          (is_changed ? "keeps back " : "sends only ") +
          absl::StrJoin(is_changed ? changed.at(table.oid)->filter.hidden : table.columns, ", "));
    }
    for (const mapping::Share& share : mapping.SharesOf(table.name))
      effects.push_back(
          absl::StrCat("has the target's rows with ", share.column, " = ", share.value));
    if (effects.empty() || mapping.flags() == mapping::Flags()) continue;
    findings.Note("mapping", table.name.Unquoted(),
                  absl::StrCat("table ", table.name.ToString(), " ", absl::StrJoin(effects, "; ")));
  }
  if (const auto& patterns = mapping.flags().excluded_table_data; !patterns.empty()) {
    findings.Note("mapping", "--exclude-table-data",
                  "these tables are created, and stay empty: " + absl::StrJoin(patterns, ", "));
  }
}

absl::Status CheckRowsAreInShare(pg::Connection& source, const mapping::TableMapping& mapping,
                                 const source::PublishedTable& published,
                                 const catalog::Table& table) {
  Findings findings;
  for (const mapping::Share& share : mapping.SharesOf(table.name)) {
    if (table.FindColumn(share.column) == nullptr) continue;
    RETURN_IF_ERROR(CheckSourceRows(source, published, table, share, findings));
  }
  return findings.ToStatus();
}

}  // namespace pgbarge::replicator
