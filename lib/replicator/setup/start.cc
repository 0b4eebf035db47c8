#include "lib/replicator/setup/start.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/source_names.h"
#include "lib/pg/error.h"
#include "lib/replicator/setup/capture_setup.h"
#include "lib/replicator/unpublished/large_objects.h"
#include "lib/source/publication_ddl.h"
#include "lib/source/slot_lock.h"
#include "lib/source/slot_record.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

absl::Status Save(Servers& servers, const state::Replication& replication) {
  return state::InTransaction(*servers.target,
                              [&] { return state::SaveReplication(*servers.target, replication); });
}

// Saves the plan's record with the source as it is now, and the added tables, in the caller's
// transaction.
absl::Status SaveStart(Servers& servers, const AddedTables& added, const Facts& facts,
                       StartPlan& plan) {
  plan.replication.publication_oid = plan.request.existing->oid;
  plan.replication.publication_xmin = plan.request.existing->xmin;
  plan.replication.source_timeline = servers.identity->timelines.back();
  plan.replication.source_started = servers.identity->server_started;
  RETURN_IF_ERROR(RecordAddedTables(*servers.target, added, facts, plan));
  return state::SaveReplication(*servers.target, plan.replication);
}

// Returns `creation`, the outcome of creating a slot or publication. If somebody else has created
// it since the checks, clears `owns`, so that it is never dropped as pgbarge's.
absl::Status DisownIfTaken(Servers& servers, const absl::Status& creation, bool& owns,
                           const state::Replication& replication) {
  const std::string state = pg::SqlState(creation);
  if (state == pg::sqlstate::kDuplicateObject || state == pg::sqlstate::kUniqueViolation) {
    owns = false;
    RETURN_IF_ERROR(Save(servers, replication));
  }
  return creation;
}

// DDL between reading the schema and creating the slot is in neither the copy nor a record.
absl::Status CheckSchemaUnchanged(pg::Connection& source, const mapping::TableMapping& mapping,
                                  const AddedTables& added) {
  ASSIGN_OR_RETURN(const std::vector<catalog::Object> objects,
                   mapping::ListSourceObjects(source, mapping));
  state::Baseline now;
  for (const catalog::Object& object : objects) now[object.Name()] = object.digest;
  return now == added.baseline ? absl::OkStatus()
                               : Outdated("the source's schema has just changed");
}

// Makes the tables stale that DDL has reached before capture began, as the signature in a later
// record would hide that.
absl::Status MarkAlteredTables(Servers& servers, const state::Replication& replication) {
  ASSIGN_OR_RETURN(state::Tables tables, state::ListTables(*servers.target, replication.slot));
  ASSIGN_OR_RETURN(
      auto now,
      catalog::ReadSignatures(*servers.source, Collect(tables, &state::Tables::value_type::first)));
  std::erase_if(tables, [&](const auto& entry) {
    const auto& [oid, table] = entry;
    return table.pending || table.storage.empty() || !now.contains(oid) ||
           !(catalog::HasChangedShape(table.storage, now[oid]) ||
             (!replication.owns_publication &&
              catalog::MayHaveLeftPublication(table.storage, now[oid])));
  });
  for (auto& [oid, table] : tables) table.stale = true;
  return state::SaveTables(*servers.target, replication.slot, tables);
}

}  // namespace

absl::Status PublishTables(Servers& servers, const StartPlan& plan,
                           const source::PublicationPlan& changes) {
  return source::ApplyPublicationPlan(*servers.source, plan.request.name,
                                      plan.request.existing->oid, changes,
                                      [&](const std::vector<source::FormerIdentity>& identities) {
                                        for (const source::FormerIdentity& former : identities) {
                                          RETURN_IF_ERROR(state::SaveFormerIdentity(
                                              *servers.target, plan.replication.slot, former));
                                        }
                                        return absl::OkStatus();
                                      });
}

absl::StatusOr<state::Progress> SetUp(const Options& options, Servers& servers,
                                      const AddedTables& added, const Facts& facts,
                                      StartPlan& plan) {
  pg::Connection& source = *servers.source;
  state::Replication& replication = plan.replication;
  const std::string& name = replication.publication;
  RETURN_IF_ERROR(Save(servers, replication));

  if (!plan.request.existing) {
    const auto created = source::CreatePublication(source, name, {.slots = {replication.slot}});
    RETURN_IF_ERROR(
        DisownIfTaken(servers, created.status(), replication.owns_publication, replication));
    plan.request.existing = *created;
  }
  const Oid oid = plan.request.existing->oid;
  RETURN_IF_ERROR(PublishTables(servers, plan, plan.publication));
  LOG_IF(INFO, plan.request.must_fill)
      << "created publication \"" << name << "\" for " << plan.tables.size() << " table(s)";
  RETURN_IF_ERROR(
      source::JoinPublication(source, name, oid, replication.slot, source::Reader::kReplication));
  if (!replication.owns_publication) {
    RETURN_IF_ERROR(source::RecordSlotUse(source, replication.slot));
  }
  ASSIGN_OR_RETURN(replication.members, source::ListPublishedObjects(source, oid));

  std::optional<source::Slot> slot = facts.slot;
  if (servers.standby) {
    RETURN_IF_ERROR(source::RecordStandbySlot(source, replication.slot));
  }
  if (plan.captures) {
    RETURN_IF_ERROR(JoinCapture(servers, facts, plan));
  }
  std::vector<state::StoredObject> objects;
  if (plan.captures) {
    // The records in the slot of an earlier attempt are older than the schema that is copied now.
    if (slot && replication.owns_slot && plan.copies_data) {
      RETURN_IF_ERROR(servers.slot_server()
                          .Query("SELECT pg_drop_replication_slot($1)", {replication.slot})
                          .status());
      slot.reset();
    }
    if (slot) {
      ASSIGN_OR_RETURN(replication.capture_lsn, FindCaptureStart(options, servers));
    }
    ASSIGN_OR_RETURN(objects, DescribeBaseline(servers, plan, source::OidsOf(plan.tables)));
  }
  if (!slot) {
    RETURN_IF_ERROR(DisownIfTaken(servers,
                                  source::CreateSlot(servers.slot_server(), replication.slot),
                                  replication.owns_slot, replication));
    ASSIGN_OR_RETURN(slot, source::FindSlot(servers.slot_server(), replication.slot));
    if (!slot) return Refusal("the new slot was dropped at once", "Run again.");
  }
  if (plan.captures && plan.copies_data) {
    RETURN_IF_ERROR(CheckSchemaUnchanged(source, replication.mapping, added));
  }
  state::Progress progress = {.position = slot->confirmed, .as_of = absl::Now()};
  // After a crash, an adopted slot can fall back to before this LSN, among commits that another
  // consumer has read. Its last commit is therefore unknown.
  if (replication.owns_slot) progress.last_commit = state::Commit();
  RETURN_IF_ERROR(state::InTransaction(*servers.target, [&] {
    RETURN_IF_ERROR(SaveStart(servers, added, facts, plan));
    RETURN_IF_ERROR(state::SaveObjects(*servers.target, replication.slot, objects));
    if (!plan.copies_data && !replication.resyncs && replication.is_of_database()) {
      RETURN_IF_ERROR(AdoptLargeObjects(servers, replication.slot));
    }
    return state::StartProgress(*servers.target, replication.slot, progress);
  }));
  return progress;
}

absl::StatusOr<state::Progress> PrepareToResume(pg::Connection& target, const std::string& slot) {
  RETURN_IF_ERROR(Annotate(state::OpenSchema(target).status(),
                           "could not upgrade schema \"pgbarge\" on the target"));
  RETURN_IF_ERROR(state::FlushProgress(target, slot));
  ASSIGN_OR_RETURN(const auto progress, state::FindProgress(target, slot));
  if (!progress)
    return absl::UnavailableError("the position has just been deleted from the target");
  return *progress;
}

absl::Status Resume(const Options& options, Servers& servers, const AddedTables& added,
                    const Facts& facts, StartPlan& plan) {
  state::Replication& replication = plan.replication;
  // A replication that was set up in format 4 has neither a stored xmin of its publication nor a
  // slot record (source/slot_record.h).
  if (replication.publication_xmin.empty()) {
    RETURN_IF_ERROR(source::RecordSlotUse(*servers.source, replication.slot));
  }
  if (servers.standby) {
    RETURN_IF_ERROR(source::RecordStandbySlot(*servers.source, replication.slot));
  }
  if (replication.owns_slot) {
    RETURN_IF_ERROR(source::EnableFailover(servers.slot_server(), replication.slot, *facts.slot));
  }
  const bool was_captured = replication.is_captured();
  if (plan.captures) {
    RETURN_IF_ERROR(JoinCapture(servers, facts, plan));
  }
  std::vector<state::StoredObject> objects;
  if (plan.captures && !was_captured) {
    ASSIGN_OR_RETURN(replication.capture_lsn, FindCaptureStart(options, servers));
    ASSIGN_OR_RETURN(objects,
                     DescribeBaseline(servers, plan,
                                      CollectSet(facts.known, &state::Tables::value_type::first)));
  } else if (replication.ddl == state::Ddl::kOff && facts.record->is_captured()) {
    RETURN_IF_ERROR(HandOverCapture(servers, replication.slot));
  }
  RETURN_IF_ERROR(state::InTransaction(*servers.target, [&] {
    if (!was_captured && (plan.captures || facts.record->is_captured())) {
      RETURN_IF_ERROR(state::DeleteAllObjects(*servers.target, replication.slot));
      RETURN_IF_ERROR(state::SaveObjects(*servers.target, replication.slot, objects));
    }
    RETURN_IF_ERROR(SaveStart(servers, added, facts, plan));
    return plan.captures && !was_captured ? MarkAlteredTables(servers, replication)
                                          : absl::OkStatus();
  }));
  RETURN_IF_ERROR(PublishTables(servers, plan, plan.publication));
  if (plan.publication.to_publish.empty()) return absl::OkStatus();

  LOG(INFO) << "adding and copying "
            << ListSome(Collect(plan.publication.to_publish,
                                [](const auto& table) { return table.name.Unquoted(); }));
  const std::set<Oid> published = source::OidsOf(plan.publication.to_publish);
  ASSIGN_OR_RETURN(const auto members,
                   source::ListPublishedObjects(*servers.source, replication.publication_oid));
  absl::c_copy_if(
      members, std::back_inserter(replication.members),
      [&](const source::PublishedObject& member) { return published.contains(member.object_oid); });
  return Save(servers, replication);
}

}  // namespace pgbarge::replicator
