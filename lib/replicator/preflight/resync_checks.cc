#include "lib/replicator/preflight/resync_checks.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/mapping/source_names.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/source/filters.h"
#include "lib/state/tables.h"
#include "lib/tablesync/copy.h"
#include "lib/tablesync/load.h"

namespace pgbarge::replicator {
namespace {

// A filter outlasts a rename of its table or column, but a new publication goes by names.
absl::Status CheckFiltersStillMatch(pg::Connection& source, const state::Replication& replication) {
  const source::Filters& filters = replication.mapping.rules().filters;
  if (!replication.owns_publication || !filters.has_rows_or_columns()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto publications, source::ListPublications(source));
  if (!publications.contains(replication.publication)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto tables, source::ListPublishedTables(source, replication.publication));
  ASSIGN_OR_RETURN(auto wanted, source::ResolveFilters(source, filters, source::OidsOf(tables)));
  for (const source::PublishedTable& table : tables) {
    const source::TableFilter& filter = wanted[table.oid];
    if ((table.row_filter.empty() || !filter.condition.empty()) &&
        (!table.has_column_list || table.columns == filter.columns))
      continue;
    return Refusal(absl::StrFormat("cannot resync, as --where and --exclude-columns no longer "
                                   "match all that table %s keeps back",
                                   table.name.ToString()),
                   "Give the table and its columns their former names until the resync is done, or "
                   "start over with new patterns.");
  }
  return absl::OkStatus();
}

absl::Status CheckNewTablesAreEmpty(Servers& servers, const state::Replication& replication) {
  const mapping::TableMapping& mapping = replication.mapping;
  ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(*servers.target, replication.slot));
  std::set<catalog::TableName> written;
  for (const auto& [oid, table] : known) {
    if (!table.pending || table.replaces || table.has_parts)
      written.insert(mapping.TargetTable(table.name));
  }
  ASSIGN_OR_RETURN(const Selection selection, ReadSelection(*servers.source, replication));
  std::vector<catalog::TableName> names;
  for (const Oid oid : selection.selected) {
    const auto is_written = [&](Oid other) {
      return written.contains(mapping.TargetTable(selection.relations.at(other).name));
    };
    if (absl::c_none_of(selection.WithAncestors({oid}), is_written))
      names.push_back(selection.relations.at(oid).name);
  }
  ASSIGN_OR_RETURN(const auto on_source, catalog::DescribeTables(*servers.source, names));
  ASSIGN_OR_RETURN(const auto on_target,
                   catalog::DescribeTables(*servers.target, mapping.TargetTables(names)));
  for (const auto& [name, described] : on_source) {
    const auto table = on_target.find(mapping.TargetTable(name));
    if (table == on_target.end() || described.kind == catalog::Table::Kind::kPartitioned) continue;
    ASSIGN_OR_RETURN(const bool has_rows, tablesync::HasAnyRow(*servers.target, table->second,
                                                               mapping.OwnRowsSql(name)));
    if (has_rows) return tablesync::HoldsRows(table->first);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckMayResync(Servers& servers, const state::Replication& replication) {
  if (replication.resyncs) return absl::OkStatus();  // It has passed, and was interrupted.
  RETURN_IF_ERROR(mapping::LearnSourceNames(*servers.source, replication.mapping));
  RETURN_IF_ERROR(CheckFiltersStillMatch(*servers.source, replication));
  return CheckNewTablesAreEmpty(servers, replication);
}

}  // namespace pgbarge::replicator
