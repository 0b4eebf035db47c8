#include "lib/replicator/reverse.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/replicator/drain.h"
#include "lib/replicator/drop.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

absl::StatusOr<Options> ReverseOptions(const Options& forward, Servers& servers,
                                       const Survey& survey) {
  const state::Replication& replication = survey.replication;
  Options options = forward;
  std::swap(options.source, options.target);
  options.publication = options.slot;
  options.copy_data = false;
  options.no_owner = replication.no_owner;
  options.no_acl = replication.no_acl;
  ASSIGN_OR_RETURN(const pg::Result changed, servers.target->Query(R"(
      SELECT FROM pgbarge.identities WHERE slot = $1 LIMIT 1)",
                                                                   {forward.slot}));
  if (!changed.empty()) options.keyless = Keyless::kFull;

  ASSIGN_OR_RETURN(const auto published,
                   catalog::ListPublishedTables(*servers.source, replication.publication));
  std::set<std::string> names;
  for (const catalog::PublishedTable& table : published) names.insert(table.name.Quoted());
  options.tables = options.excluded_tables = "";
  if (!replication.owns_publication || !replication.tables.empty()) {
    options.tables = absl::StrJoin(names, ",");
    return options;
  }
  // So that tables which the new side creates later are selected too.
  ASSIGN_OR_RETURN(const auto all, catalog::ListUserTables(*servers.target));
  for (const catalog::UserTable& table : all) {
    if (!names.contains(table.name.Quoted())) options.excluded_tables += table.name.Quoted() + ",";
  }
  return options;
}

absl::Status CheckNoReplicaActions(pg::Connection& source, const Survey& survey,
                                   Findings& findings) {
  std::vector<catalog::TableName> names;
  names.reserve(survey.tables.size());
  for (const catalog::PublishedTable& table : survey.tables) names.push_back(table.name);
  ASSIGN_OR_RETURN(const auto tables, catalog::DescribeTables(source, names));
  for (const auto& [name, table] : tables) {
    if (!table.has_replica_actions) continue;
    findings.Warn(
        "replica_trigger", name.Unquoted(),
        absl::StrFormat("table %s on the source has a trigger or rule that would fire on "
                        "the changes that come back, and repeat what it did on the target",
                        name.ToString()),
        "Make it an ordinary one there, with ALTER TABLE ... ENABLE TRIGGER or RULE.");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> AreOneCluster(Servers& servers) {
  constexpr const char* kSql = "SELECT extract(epoch FROM pg_postmaster_start_time())";
  ASSIGN_OR_RETURN(const pg::Result source, servers.source->Query(kSql, {}));
  ASSIGN_OR_RETURN(const pg::Result target, servers.target->Query(kSql, {}));
  return source.front().Text(0) == target.front().Text(0);
}

}  // namespace

absl::Status CheckReverse(const Options& forward, Servers& servers, const Survey& survey,
                          Findings& findings) {
  ASSIGN_OR_RETURN(const auto earlier, state::FindReplication(*servers.source, forward.slot));
  ASSIGN_OR_RETURN(const auto slot, catalog::FindSlot(*servers.target, forward.slot));
  // Slot names are the cluster's, so between two databases of one, the forward slot shows there.
  ASSIGN_OR_RETURN(const bool shares_slot, AreOneCluster(servers));
  if (earlier || (slot && !shares_slot)) {
    findings.Block("slot_unusable", forward.slot,
                   Refusal(absl::StrFormat("slot \"%s\" is taken for the way back", forward.slot),
                           "If that is left from an earlier replication, run pgbarge drop with "
                           "--source and --target swapped."));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Options options, ReverseOptions(forward, servers, survey));
  if (slot) options.slot = "pgbarge_way_back";
  ASSIGN_OR_RETURN(std::vector<Finding> obstacles, Check(options, servers.source->stop()));
  for (Finding& obstacle : obstacles) {
    if (obstacle.severity != Severity::kBlocker) continue;
    obstacle.message.insert(0, "for the way back, where source and target are swapped: ");
    findings.Add(obstacle);
  }
  return CheckNoReplicaActions(*servers.source, survey, findings);
}

absl::Status Reverse(const Options& forward, Servers& servers, const Survey& survey) {
  state::Replication replication = survey.replication;
  if (!std::exchange(replication.finished, true)) {
    RETURN_IF_ERROR(state::InTransaction(
        *servers.target, [&] { return state::SaveReplication(*servers.target, replication); }));
  }
  RETURN_IF_ERROR(DropFinishedSlot(servers, forward.slot));
  ASSIGN_OR_RETURN(const auto back, state::FindReplication(*servers.source, forward.slot));
  if (back && back->is_set_up()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Options options, ReverseOptions(forward, servers, survey));
  return Drain(options, Lsn(), servers.source->stop());
}

}  // namespace pgbarge::replicator
