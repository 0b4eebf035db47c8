#include "lib/replicator/setup/requests.h"

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/setup/start.h"
#include "lib/source/publication_ddl.h"
#include "lib/state/objects.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

absl::Status StoreRequests(pg::Connection& target, const Preflight& preflight) {
  const StartPlan& plan = preflight.plan;
  state::Replication replication = *preflight.facts.record;
  replication.tables = plan.replication.tables;
  replication.excluded_tables = plan.replication.excluded_tables;
  replication.mapping = plan.replication.mapping;
  std::erase_if(replication.members, [&](const source::PublishedObject& member) {
    return plan.requests.contains(member.object_oid) &&
           plan.requests.at(member.object_oid) != state::Request::kRecopy;
  });
  RETURN_IF_ERROR(state::SaveReplication(target, replication));
  for (const auto& [oid, request] : plan.requests) {
    RETURN_IF_ERROR(state::SetRequest(target, replication.slot, {oid}, request));
  }
  return absl::OkStatus();
}

absl::Status ChangePublication(Servers& servers, const StartPlan& plan) {
  // Capture must not publish a table again by the old patterns.
  if (plan.replication.is_captured()) {
    RETURN_IF_ERROR(capture::Register(*servers.source, plan.replication.slot,
                                      plan.request.existing->oid, plan.request.selection));
  }
  for (const auto& [oid, request] : plan.requests) {
    if (request == state::Request::kRecopy) continue;
    RETURN_IF_ERROR(source::Unpublish(*servers.source, plan.request.name, oid));
  }
  source::PublicationPlan changes = {.to_publish = plan.to_republish};
  absl::c_copy_if(plan.to_republish, std::back_inserter(changes.to_make_full),
                  [](const source::UserTable& table) {
                    return table.identity != source::UserTable::Identity::kUsable;
                  });
  return PublishTables(servers, plan, changes);
}

// `without_data` has the tables that stay selected, but for their rows.
absl::Status RecordOutcome(pg::Connection& target, const Preflight& preflight,
                           const std::set<Oid>& without_data) {
  const std::string& slot = preflight.plan.replication.slot;
  state::Tables to_copy;
  std::set<Oid> withdrawn;
  for (const auto& [oid, request] : preflight.plan.requests) {
    state::TableRecord table = preflight.facts.known.at(oid);
    RETURN_IF_ERROR(state::SetRequest(target, slot, {oid}, state::Request::kNone));
    if (request == state::Request::kWithdraw) {
      LOG(INFO) << "table " << table.name.ToString()
                << " is no longer replicated, and keeps its rows";
      withdrawn.insert(oid);
      continue;
    }
    table.pending = table.replaces = true;
    table.stale = false;
    table.snapshot = Lsn();
    to_copy[oid] = table;
  }
  RETURN_IF_ERROR(state::SaveTables(target, slot, to_copy));
  RETURN_IF_ERROR(state::DeleteTables(target, slot, {withdrawn.begin(), withdrawn.end()}));
  std::erase_if(withdrawn, [&](Oid oid) { return without_data.contains(oid); });
  return withdrawn.empty() ? absl::OkStatus() : state::LeaveOutTables(target, slot, withdrawn);
}

}  // namespace

absl::Status CarryOutRequests(Servers& servers, const Preflight& preflight) {
  pg::Connection& target = *servers.target;
  RETURN_IF_ERROR(state::InTransaction(target, [&] { return StoreRequests(target, preflight); }));
  RETURN_IF_ERROR(ChangePublication(servers, preflight.plan));
  ASSIGN_OR_RETURN(const Selection selection,
                   ReadSelection(*servers.source, preflight.plan.replication));
  return state::InTransaction(target,
                              [&] { return RecordOutcome(target, preflight, selection.selected); });
}

}  // namespace pgbarge::replicator
