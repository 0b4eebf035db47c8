#include "lib/replicator/drop.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/replicator/continuity.h"
#include "lib/replicator/options.h"
#include "lib/replicator/source_ddl.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

using Report = std::vector<std::string>;

absl::Status DropSlot(pg::Connection& source, const std::string& name, bool is_ours,
                      Report& report) {
  ASSIGN_OR_RETURN(std::optional<catalog::Slot> slot, catalog::FindSlot(source, name));
  if (slot) {
    RETURN_IF_ERROR(CheckSlotKind(name, *slot));
    ASSIGN_OR_RETURN(slot, WaitForSlot(source, name, is_ours));
  }
  if (!slot) {
    report.push_back(absl::StrFormat("the source has no slot \"%s\"", name));
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Annotate(source.Query("SELECT pg_drop_replication_slot($1)", {name}).status(),
                           absl::StrFormat("could not drop slot \"%s\"", name)));
  report.push_back(absl::StrFormat("dropped slot \"%s\"", name));
  return absl::OkStatus();
}

absl::Status DropOwnPublication(Servers& servers, const state::Replication& replication,
                                Report& report) {
  const std::string& name = replication.publication;
  ASSIGN_OR_RETURN(const auto publications, catalog::ListPublications(*servers.source));
  if (!publications.contains(name)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string reader, state::FindOtherReader(*servers.target, replication));
  if (!replication.owns_publication ||
      (replication.is_set_up() && publications.at(name).oid != replication.publication_oid)) {
    report.push_back(
        absl::StrFormat("kept publication \"%s\", which was not made for this slot", name));
  } else if (!reader.empty()) {
    report.push_back(
        absl::StrFormat("kept publication \"%s\", which slot \"%s\" reads too", name, reader));
  } else {
    RETURN_IF_ERROR(DropPublication(*servers.source, name));
    report.push_back(absl::StrFormat("dropped publication \"%s\"", name));
  }
  return absl::OkStatus();
}

absl::Status RestoreIdentities(Servers& servers, const std::string& slot, Report& report) {
  ASSIGN_OR_RETURN(const auto identities, state::ListFormerIdentities(*servers.target, slot));
  for (const state::FormerIdentity& former : identities) {
    ASSIGN_OR_RETURN(const Restoration restoration, RestoreIdentity(*servers.source, former));
    if (!restoration.publication.empty()) {
      report.push_back(
          absl::StrFormat("kept REPLICA IDENTITY FULL on table %s, which publication \"%s\" needs",
                          restoration.table, restoration.publication));
      continue;
    }
    RETURN_IF_ERROR(state::DeleteFormerIdentity(*servers.target, slot, former.table_oid));
    if (!restoration.table.empty())
      report.push_back("restored the replica identity of table " + restoration.table);
  }
  return absl::OkStatus();
}

absl::Status Forget(pg::Connection& target, const state::Replication& replication, Report& report) {
  RETURN_IF_ERROR(target.Run("BEGIN"));
  RETURN_IF_ERROR(state::InstallSchema(target));
  RETURN_IF_ERROR(state::DeleteReplication(target, replication));
  ASSIGN_OR_RETURN(
      const pg::Result conflicts,
      target.Query("SELECT count(*) FROM pgbarge.conflicts WHERE slot = $1", {replication.slot}));
  ASSIGN_OR_RETURN(const bool removed, state::RemoveSchemaIfUnused(target));
  RETURN_IF_ERROR(target.Run("COMMIT"));
  report.push_back(
      removed ? "removed pgbarge's tables from the target"
              : absl::StrFormat("removed slot \"%s\" from schema \"pgbarge\" on the target",
                                replication.slot));
  if (const int64_t count = conflicts.front().Int(0); count > 0) {
    report.push_back(
        absl::StrFormat("kept %d row(s) in table pgbarge.conflicts, as they may be the only copy "
                        "of what was passed over",
                        count));
  }
  return absl::OkStatus();
}

// The record goes last, so that another call can finish what this one began.
absl::Status TearDown(Servers& servers, const state::Replication& replication, bool with_slot,
                      Report& report) {
  RETURN_IF_ERROR(servers.lineage.status());
  RETURN_IF_ERROR(CheckSameSource(*servers.lineage, replication));
  RETURN_IF_ERROR(state::OpenSchema(*servers.target).status());
  if (with_slot) {
    RETURN_IF_ERROR(DropSlot(*servers.source, replication.slot, /*is_ours=*/true, report));
  }
  RETURN_IF_ERROR(DropOwnPublication(servers, replication, report));
  RETURN_IF_ERROR(RestoreIdentities(servers, replication.slot, report));
  return Annotate(Forget(*servers.target, replication, report),
                  "could not write schema \"pgbarge\" on the target");
}

absl::StatusOr<std::optional<state::Replication>> FindRecord(absl::StatusOr<pg::Connection>& target,
                                                             const std::string& slot) {
  RETURN_IF_ERROR(target.status());
  return Annotate(state::FindReplication(*target, slot),
                  "could not read schema \"pgbarge\" on the target");
}

std::string NoRecord(const std::string& slot) {
  return absl::StrFormat("the target has no replication of slot \"%s\"", slot);
}

absl::StatusOr<Report> DropOnTargetOnly(const Options& options, const std::stop_token& stop) {
  absl::StatusOr<pg::Connection> target = ConnectToTarget(options, stop);
  ASSIGN_OR_RETURN(const auto replication, FindRecord(target, options.slot));
  if (!replication) return Report{NoRecord(options.slot)};
  Report report;
  RETURN_IF_ERROR(Forget(*target, *replication, report));
  report.emplace_back("if the source still exists, its slot holds WAL there until it is dropped");
  return report;
}

}  // namespace

absl::StatusOr<Report> Drop(const Options& options, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  const bool with_target = !options.target.empty();
  if (options.source.empty()) {
    if (!with_target) return absl::InvalidArgumentError("give a source, a target or both");
    return DropOnTargetOnly(options, stop);
  }
  Servers servers = Connect(options, stop, with_target);
  RETURN_IF_ERROR(servers.source.status());
  pg::SessionId holder;
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  Report report;
  if (with_target) {
    const auto replication = FindRecord(servers.target, options.slot);
    RETURN_IF_ERROR(WithHint(replication.status(),
                             "With an empty --target=, drop frees the source of the slot alone."));
    if (replication->has_value()) {
      RETURN_IF_ERROR(TearDown(servers, **replication, /*with_slot=*/true, report));
      return report;
    }
  }
  RETURN_IF_ERROR(DropSlot(*servers.source, options.slot, /*is_ours=*/false, report));
  report.push_back(
      with_target
          ? NoRecord(options.slot) + ", so nothing else was changed"
          : "with --target, drop also removes the publication and all else that pgbarge made");
  return report;
}

absl::Status UndoSetUp(const Options& options, pg::SessionId holder, const std::stop_token& stop) {
  // On new connections, as the old ones may be broken or stopped in mid-statement.
  Servers servers = Connect(options, stop);
  RETURN_IF_ERROR(servers.source.status());
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  ASSIGN_OR_RETURN(const auto replication, FindRecord(servers.target, options.slot));
  if (!replication || replication->is_set_up()) return absl::OkStatus();
  Report report;
  return TearDown(servers, *replication, replication->owns_slot, report);
}

}  // namespace pgbarge::replicator
