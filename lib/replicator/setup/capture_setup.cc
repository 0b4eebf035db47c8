#include "lib/replicator/setup/capture_setup.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/capture/install_sql.h"
#include "lib/ddl/description.h"
#include "lib/ddl/mapped_records.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/extensions.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/setup/shapes.h"
#include "lib/source/snapshot.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::replicator {
namespace {

// Returns the objects that are or need a table or an extension that the target is not given.
absl::StatusOr<std::set<catalog::Address>> FindLeftOut(pg::Connection& source,
                                                       const state::Replication& replication,
                                                       const Selection& selection,
                                                       std::set<Oid> tables) {
  if (!replication.mapping.rules().filters.excluded_data.empty()) {
    ASSIGN_OR_RETURN(const std::set<Oid> with_data,
                     source::SelectTables(source, replication.selection(), selection.selected));
    absl::c_set_difference(selection.selected, with_data, std::inserter(tables, tables.end()));
  }
  tablesync::SchemaRequest request;
  for (const auto& [oid, relation] : selection.relations) {
    // A table without a record is new, unless it has no changes of its own to send.
    const bool is_carried = tables.contains(oid) ||
                            (selection.selected.contains(oid) &&
                             (relation.is_partitioned || !relation.is_logged ||
                              (!replication.owns_publication &&
                               absl::c_any_of(selection.WithAncestors({oid}),
                                              [&](Oid root) { return tables.contains(root); }))));
    (is_carried ? request.tables : request.unselected).insert(oid);
  }
  ASSIGN_OR_RETURN(std::set<catalog::Address> unwanted,
                   FindExtensions(source, replication.excluded_extensions));
  if (request.unselected.empty() && unwanted.empty()) return unwanted;
  ASSIGN_OR_RETURN(const catalog::Dependencies dependencies, catalog::ListDependencies(source));
  catalog::Dependencies dependents;
  for (const auto& [from, to] : dependencies) dependents.emplace(to, from);
  unwanted.merge(
      CollectSet(tablesync::UnneededTables(dependencies, request), catalog::TableAddress));
  return catalog::Reach(dependents, std::move(unwanted));
}

}  // namespace

absl::Status JoinCapture(Servers& servers, const Facts& facts, StartPlan& plan) {
  absl::Status status = Store(capture::Join(*servers.source, facts.capture, plan.replication.slot,
                                            plan.request.existing->oid, plan.request.selection),
                              plan.replication.capture_table);
  if (status.ok() || IsInterruption(status) || plan.replication.is_captured() ||
      plan.replication.ddl == state::Ddl::kRequire) {
    return status;
  }
  LOG(WARNING) << "schema changes are not carried: " << status.message();
  plan.captures = false;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<state::StoredObject>> DescribeBaseline(Servers& servers,
                                                                  const StartPlan& plan,
                                                                  const std::set<Oid>& tables) {
  const state::Replication& replication = plan.replication;
  ASSIGN_OR_RETURN(Selection selection, ReadSelection(*servers.source, replication));
  ASSIGN_OR_RETURN(const std::set<Oid> roots,
                   FindRootsWithOwnPartitions(servers, replication, selection, plan.tables));
  std::erase_if(selection.selected, [&](Oid oid) { return selection.IsBelow(oid, roots); });
  ASSIGN_OR_RETURN(const auto left_out,
                   FindLeftOut(*servers.source, replication, selection, tables));
  ASSIGN_OR_RETURN(const auto hidden_objects,
                   source::ListHiddenObjects(*servers.source, plan.tables));
  const auto hidden = CollectSet(hidden_objects, [](const source::HiddenObject& object) {
    return state::ObjectAddress{object.catalog, object.oid, object.column};
  });
  ASSIGN_OR_RETURN(std::vector<ddl::Json> descriptions, capture::DescribeAll(*servers.source));
  ddl::MapDescriptions(replication.mapping, descriptions);
  std::vector<state::StoredObject> objects;
  for (ddl::Json& description : descriptions) {
    const state::ObjectAddress address = ddl::AddressOf(description);
    if (left_out.contains({address.catalog, address.oid}) || hidden.contains(address) ||
        hidden.contains({address.catalog, address.oid}))
      description[ddl::kLeftOut] = true;
    if (ddl::IsKind(description, {"table"}) && roots.contains(address.oid))
      description[ddl::kOwnPartitions] = true;
    description[ddl::kPredatesCapture] = true;
    objects.push_back(ddl::ToStored(std::exchange(description, {})));
  }
  return objects;
}

absl::StatusOr<Lsn> FindCaptureStart(const Options& options, Servers& servers) {
  LOG(INFO) << "schema changes are carried once the source's open transactions have ended";
  const std::stop_token& stop = servers.source->stop();
  ASSIGN_OR_RETURN(const source::Snapshot snapshot,
                   source::TakeSnapshotWithPosition(SourceOptions(options, stop), stop));
  return snapshot.position;
}

absl::StatusOr<std::string> LeaveCapture(pg::Connection& source, const std::string& slot,
                                         OnIdentity on_identity) {
  ASSIGN_OR_RETURN(const capture::Installation installation, capture::FindInstallation(source));
  if (installation.table == 0 || !installation.may_use || installation.is_standby) return "";
  ASSIGN_OR_RETURN(const std::set<std::string> others, capture::Unregister(source, slot));
  ASSIGN_OR_RETURN(const auto identities, capture::ListFormerIdentities(source));
  for (const source::FormerIdentity& former : identities) {
    RETURN_IF_ERROR(on_identity(former));
  }
  if (!others.empty()) {
    return absl::StrFormat("kept the capture of schema changes, which slot \"%s\" uses too",
                           *others.begin());
  }
  const absl::Status removed = capture::Remove(source);
  if (removed.ok()) return "removed the capture of schema changes";
  if (pg::SqlState(removed) != pg::sqlstate::kInsufficientPrivilege) return removed;
  return absl::StrCat(
      "kept the capture of schema changes, which is idle; to remove it, have a "
      "superuser run on the source: ",
      capture::DropTriggersSql(), capture::DropSchemaSql());
}

absl::Status HandOverCapture(Servers& servers, const std::string& slot) {
  ASSIGN_OR_RETURN(const std::string line,
                   LeaveCapture(*servers.source, slot, [&](const source::FormerIdentity& former) {
                     return state::SaveFormerIdentity(*servers.target, slot, former);
                   }));
  LOG_IF(INFO, !line.empty()) << line;
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
