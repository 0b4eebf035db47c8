// Defines Recopy().
#include "lib/base/status.h"
#include "lib/mapping/source_names.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/replicator.h"
#include "lib/source/option_names.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {

absl::StatusOr<std::vector<std::string>> Recopy(const Options& options,
                                                const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<std::vector<std::string>> {
    RETURN_IF_ERROR(CheckOptions(options));
    if (catalog::SplitPatterns(options.tables).empty())
      return absl::InvalidArgumentError(
          "--tables is missing; name the tables to copy again, or give '*.*' for all");
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
    pg::Connection& target = *servers.target;
    ASSIGN_OR_RETURN(const auto replication, state::FindReplication(target, options.slot));
    if (!replication)
      return Refusal(NoReplication(options.slot),
                     "Give the same --target and --slot as to replicate.");
    RETURN_IF_ERROR(servers.identity.status());
    RETURN_IF_ERROR(CheckSameSource(*servers.identity, *replication));
    RETURN_IF_ERROR(CheckNotCutOver(servers, *replication, "copy a table again"));
    RETURN_IF_ERROR(mapping::LearnSourceNames(*servers.source, replication->mapping));

    ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(target, options.slot));
    Findings findings;
    ASSIGN_OR_RETURN(
        const std::set<Oid> tables,
        source::SelectTables(*servers.source, {options.tables, options.excluded_tables},
                             CollectSet(known, &state::Tables::value_type::first), &findings));
    RETURN_IF_ERROR(findings.ToStatus());
    ASSIGN_OR_RETURN(auto published,
                     source::ListPublishedTables(*servers.source, replication->publication));
    std::erase_if(published,
                  [&](const source::PublishedTable& table) { return !tables.contains(table.oid); });
    RETURN_IF_ERROR(WithHint(CheckMayCopyAgain(servers, *replication, published),
                             "pgbarge verify --repair writes only the rows that differ, and keeps "
                             "the target's own columns."));
    RETURN_IF_ERROR(state::InTransaction(target, [&] {
      return state::SetRequest(target, options.slot, tables, state::Request::kRecopy);
    }));
    return Collect(tables, [&](Oid oid) { return known.at(oid).name.Unquoted(); });
  });
}

}  // namespace pgbarge::replicator
