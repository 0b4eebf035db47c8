#include "lib/replicator/preflight/reselection.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/mapping/source_names.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/copy_checks.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/source/filters.h"
#include "lib/tablesync/copy_plan.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::replicator {
namespace {

using state::Request;

// Names and shares are those of tables that the target has already.
absl::Status CheckSameShape(pg::Connection& source, const Facts& facts,
                            const mapping::TableMapping& now, Findings& findings) {
  const mapping::TableMapping& before = facts.record->mapping;
  RETURN_IF_ERROR(mapping::LearnSourceNames(source, before));
  std::vector<std::string> changed;
  for (const auto& [oid, table] : facts.known) {
    const bool is_newly_shared =
        before.SharesOf(table.name).empty() && now.FilledSharesOf(table.name).empty();
    if (before.TargetTable(table.name) != now.TargetTable(table.name) ||
        (before.SharesOf(table.name) != now.SharesOf(table.name) && !is_newly_shared))
      changed.push_back(table.name.Unquoted());
  }
  if (before.flags().renamed_schemas != now.flags().renamed_schemas) changed = {"a schema"};
  if (changed.empty()) return absl::OkStatus();
  findings.Block(
      "other_selection", facts.record->slot,
      Refusal("--reselect cannot change the name or the share of what the target has already: " +
                  ListSome(changed),
              "Repeat the remembered --rename-schema, --rename-table and --shared-by, or use "
              "another --slot."));
  return absl::OkStatus();
}

// Has the known tables withdrawn that only the old selection has, and returns the others.
absl::StatusOr<std::set<Oid>> PlanWithdrawals(pg::Connection& source, const Facts& facts,
                                              StartPlan& plan, Findings& findings) {
  std::set<Oid> staying = CollectSet(facts.known, &state::Tables::value_type::first);
  if (!IsReselected(facts, plan)) return staying;
  ASSIGN_OR_RETURN(const auto all, source::ListUserTables(source));
  ASSIGN_OR_RETURN(
      const std::set<Oid> selected,
      source::SelectTables(source, plan.replication.selection(), source::OidsOf(all), &findings));
  RETURN_IF_ERROR(
      source::ResolveFilters(source, plan.replication.mapping.rules().filters, selected, &findings)
          .status());
  ASSIGN_OR_RETURN(const std::set<Oid> before,
                   source::SelectTables(source, facts.record->selection(), staying));
  for (const Oid oid : before) {
    if (selected.contains(oid)) continue;
    plan.requests[oid] = Request::kWithdraw;
    staying.erase(oid);
    findings.Note("reselected", facts.known.at(oid).name.Unquoted(),
                  absl::StrFormat("table %s is no longer replicated, and keeps its rows",
                                  facts.known.at(oid).name.ToString()));
  }
  return staying;
}

// Returns the columns that stay out of their lists though no pattern matches them, because the
// target lacks them. Such a column is new, or was hidden under another name.
absl::StatusOr<std::map<Oid, std::set<std::string>>> FindUnlisted(
    Servers& servers, const StartPlan& plan, const std::map<Oid, source::TableFilter>& wanted,
    Findings& findings) {
  std::vector<source::PublishedTable> tables = plan.tables;
  std::erase_if(tables, [](const source::PublishedTable& table) { return !table.has_column_list; });
  const mapping::TableMapping& mapping = plan.replication.mapping;
  ASSIGN_OR_RETURN(auto on_source, catalog::DescribeTables(*servers.source, NamesOf(tables)));
  ASSIGN_OR_RETURN(auto on_target,
                   catalog::DescribeTables(*servers.target, mapping.TargetTables(NamesOf(tables))));
  std::map<Oid, std::set<std::string>> unlisted;
  for (const source::PublishedTable& table : tables) {
    const catalog::TableName target = mapping.TargetTable(table.name);
    for (const catalog::Column& column : on_source[table.name].columns) {
      if (column.generated || table.columns.contains(column.name) ||
          on_target[target].FindColumn(column.name) != nullptr ||
          (wanted.contains(table.oid) && wanted.at(table.oid).hidden.contains(column.name)))
        continue;
      unlisted[table.oid].insert(column.name);
      findings.Warn(
          "column_not_published", table.name.Unquoted() + "." + column.name,
          absl::StrFormat("column \"%s\" of table %s is not replicated, though --exclude-columns "
                          "does not match it",
                          column.name, table.name.ToString()),
          absl::StrFormat(
              "To have it, run on the target: ALTER TABLE %s ADD COLUMN %s %s; and start replicate "
              "again, which copies the table again. Or exclude it, with --reselect.",
              target.Quoted(), pg::QuoteIdentifier(column.name),
              mapping::TargetSql(mapping, column.type_sql)));
    }
  }
  return unlisted;
}

// The target's table must take rows without the columns that are hidden from now on.
absl::Status CheckHiddenColumns(pg::Connection& target, const StartPlan& plan,
                                const source::UserTable& table, Findings& findings) {
  const catalog::TableName name = plan.replication.mapping.TargetTable(table.name);
  ASSIGN_OR_RETURN(auto tables, catalog::DescribeTables(target, {name}));
  for (const catalog::Column& column : tables[name].columns) {
    if (!table.filter.hidden.contains(column.name)) continue;
    findings.Block(
        "filter_rejected", table.name.Unquoted(),
        Refusal(
            absl::StrFormat("column \"%s\" is to be excluded, and table %s on the target has it",
                            column.name, name.ToString()),
            absl::StrFormat("Run on the target: ALTER TABLE %s DROP COLUMN %s;",
                            tables[name].root_sql, pg::QuoteIdentifier(column.name))));
  }
  return absl::OkStatus();
}

absl::Status PlanNewFilters(Servers& servers, const Facts& facts, const std::set<Oid>& staying,
                            StartPlan& plan, Findings& findings) {
  pg::Connection& source = *servers.source;
  const source::Filters& filters = plan.replication.mapping.rules().filters;
  ASSIGN_OR_RETURN(auto before,
                   source::ResolveFilters(source, facts.record->mapping.rules().filters, staying));
  ASSIGN_OR_RETURN(auto wanted, source::ResolveFilters(source, filters, staying));
  ASSIGN_OR_RETURN(const auto unlisted, FindUnlisted(servers, plan, wanted, findings));
  ASSIGN_OR_RETURN(wanted, source::ResolveFilters(source, filters, staying, nullptr, unlisted));
  for (const source::PublishedTable& table : plan.tables) {
    const source::TableFilter filter =
        wanted.contains(table.oid) ? wanted.at(table.oid) : source::TableFilter();
    const bool has_its_list =
        table.has_column_list ? table.columns == filter.columns : filter.hidden.empty();
    const bool has_its_condition = before[table.oid].condition == filter.condition &&
                                   (filter.condition.empty() || !table.row_filter.empty());
    if (staying.contains(table.oid) && !(has_its_list && has_its_condition))
      plan.requests[table.oid] = Request::kRepublish;
  }
  std::vector<Oid> oids;
  for (const auto& [oid, request] : plan.requests) {
    if (request == Request::kRepublish) oids.push_back(oid);
  }
  if (oids.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(plan.to_republish, source::ListUserTables(source, oids));
  RETURN_IF_ERROR(source::AttachFilters(source, wanted, plan.to_republish));
  const source::PublicationRequest request = {
      .must_fill = true, .makes_keyless_full = plan.request.makes_keyless_full};
  RETURN_IF_ERROR(source::CheckPublishable(source, request, plan.to_republish, findings).status());
  for (const source::UserTable& table : plan.to_republish) {
    RETURN_IF_ERROR(CheckHiddenColumns(*servers.target, plan, table, findings));
    findings.Note("reselected", table.name.Unquoted(),
                  absl::StrFormat("table %s gets another filter, and is copied again",
                                  table.name.ToString()));
  }
  absl::Status may_copy =
      CheckMayCopyAgain(servers, plan.replication, Collect(plan.to_republish, source::AsPublished));
  if (IsInterruption(may_copy)) return may_copy;
  findings.Block("table_not_empty", plan.replication.slot, may_copy);
  return absl::OkStatus();
}

// A table that is newly selected is checked as at a first start. Later, an obstacle would be a
// stop.
absl::Status CheckNewlySelected(Servers& servers, const Facts& facts, const StartPlan& plan,
                                Findings& findings) {
  StartPlan trial = {.replication = plan.replication};
  for (const source::UserTable& table : plan.publication.unpublished) {
    if (facts.known.contains(table.oid)) continue;
    trial.tables.push_back(source::AsPublished(table));
    trial.to_copy.insert(table.oid);
    findings.Block("filter_rejected", table.name.Unquoted(), table.filter.problem);
    findings.Note("reselected", table.name.Unquoted(),
                  absl::StrFormat("table %s is added, and copied", table.name.ToString()));
  }
  return CheckCanCopy(servers, facts, trial, findings);
}

}  // namespace

bool IsReselected(const Facts& facts, const StartPlan& plan) {
  const state::Replication& now = plan.replication;
  return facts.record && (facts.record->tables != now.tables ||
                          facts.record->excluded_tables != now.excluded_tables ||
                          facts.record->mapping.flags() != now.mapping.flags());
}

absl::Status PlanReselection(Servers& servers, const Facts& facts, StartPlan& plan,
                             Findings& findings) {
  for (const auto& [oid, table] : facts.known) {
    if (table.request != Request::kNone) plan.requests[oid] = table.request;
  }
  const bool is_reselected = IsReselected(facts, plan);
  const state::Replication& replication = plan.replication;
  if (is_reselected) {
    findings.Block("other_selection", replication.slot,
                   CheckNotCutOver(servers, replication, "change the selection"));
    RETURN_IF_ERROR(CheckSameShape(*servers.source, facts, replication.mapping, findings));
    RETURN_IF_ERROR(CheckNewlySelected(servers, facts, plan, findings));
  }
  if (!replication.owns_publication) {
    if ((replication.tables + replication.excluded_tables).empty()) return absl::OkStatus();
    findings.Block(
        "other_selection", replication.publication,
        Refusal(absl::StrFormat("publication \"%s\" is used as it is", replication.publication),
                "Add a table to it yourself, and leave out --tables and --exclude-tables."));
    return absl::OkStatus();
  }
  const bool has_lists = absl::c_any_of(
      plan.tables, [](const source::PublishedTable& table) { return table.has_column_list; });
  if (!is_reselected && plan.requests.empty() && !has_lists &&
      !replication.mapping.rules().filters.has_rows_or_columns())
    return absl::OkStatus();
  ASSIGN_OR_RETURN(std::set<Oid> staying, PlanWithdrawals(*servers.source, facts, plan, findings));
  std::erase_if(staying,
                [&](Oid oid) { return facts.known.at(oid).request == Request::kWithdraw; });
  return PlanNewFilters(servers, facts, staying, plan, findings);
}

absl::Status CheckMayCopyAgain(Servers& servers, const state::Replication& replication,
                               const std::vector<source::PublishedTable>& published) {
  const std::vector<catalog::TableName> tables = NamesOf(published);
  const mapping::TableMapping& mapping = replication.mapping;
  ASSIGN_OR_RETURN(auto publications, source::ListPublications(*servers.source));
  ASSIGN_OR_RETURN(auto on_source, catalog::DescribeTables(*servers.source, tables));
  ASSIGN_OR_RETURN(auto on_target,
                   catalog::DescribeTables(*servers.target, mapping.TargetTables(tables)));
  for (const source::PublishedTable& table : published) {
    const catalog::TableName& name = table.name;
    RETURN_IF_ERROR(CheckRowsAreInShare(*servers.source, mapping, table, on_source[name]));
    RETURN_IF_ERROR(tablesync::CheckMayReplace(
        *servers.target, replication.slot, on_target[mapping.TargetTable(name)],
        tablesync::SentColumns(table, on_source[name]), mapping.SharesOf(name),
        publications[replication.publication].has_all_actions()));
  }
  return absl::OkStatus();
}

absl::Status CheckNotCutOver(Servers& servers, const state::Replication& replication,
                             absl::string_view action) {
  ASSIGN_OR_RETURN(const pg::Result fenced, servers.source->Query(R"(
      SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_publication_tables ON pubname = $1
      WHERE pronamespace = to_regnamespace('pgbarge_fence') AND tgrelid = to_regclass(format('%I.%I', schemaname, tablename)) LIMIT 1)",
                                                                  {replication.publication}));
  if (!replication.finished && fenced.empty()) return absl::OkStatus();
  return Refusal(
      absl::StrCat(
          "cannot ", action,
          " after a cutover, as that could undo what the application has written to the target"),
      "Check that --source and --target are not swapped. If the cutover was called off, lift the "
      "fence first.");
}

}  // namespace pgbarge::replicator
