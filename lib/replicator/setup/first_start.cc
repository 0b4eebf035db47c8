#include "lib/replicator/setup/first_start.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/selection.h"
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

void NoteSource(const source::Lineage& source, state::Replication& replication) {
  replication.source_timeline = source.timelines.back();
  replication.source_started = source.server_started;
}

// An object that somebody else has made since the survey must never be dropped as ours.
absl::Status DisownIfTaken(Servers& servers, const absl::Status& creation, bool& owns,
                           const state::Replication& replication) {
  const std::string state = pg::SqlState(creation);
  if (state == pg::sqlstate::kDuplicateObject || state == pg::sqlstate::kUniqueViolation) {
    owns = false;
    RETURN_IF_ERROR(Save(servers, replication));
  }
  return creation;
}

absl::Status MakeIdentitiesFull(Servers& servers, const Survey& survey) {
  for (const source::UserTable& table : survey.to_make_full) {
    ASSIGN_OR_RETURN(const source::FormerIdentity former,
                     source::ReadIdentity(*servers.source, table.oid));
    if (former.kind == "f") continue;
    RETURN_IF_ERROR(state::SaveFormerIdentity(*servers.target, survey.replication.slot, former));
    RETURN_IF_ERROR(source::MakeIdentityFull(*servers.source, table.name));
    LOG(INFO) << "set REPLICA IDENTITY FULL on table " << table.name.ToString();
  }
  return absl::OkStatus();
}

absl::Status FillPublication(Servers& servers, Survey& survey) {
  pg::Connection& source = *servers.source;
  state::Replication& replication = survey.replication;
  if (!survey.publication) {
    RETURN_IF_ERROR(DisownIfTaken(
        servers,
        source::CreatePublication(source, replication.publication, {.slots = {replication.slot}}),
        replication.owns_publication, replication));
    ASSIGN_OR_RETURN(auto publications, source::ListPublications(source));
    survey.publication = publications[replication.publication];
  }
  ASSIGN_OR_RETURN(const std::set<Oid> published,
                   source::ListPublishedOids(source, replication.publication));
  std::vector<source::UserTable> missing = survey.to_publish;
  std::erase_if(missing,
                [&](const source::UserTable& table) { return published.contains(table.oid); });
  RETURN_IF_ERROR(source::Publish(source, replication.publication, missing));
  LOG(INFO) << "created publication \"" << replication.publication << "\" for "
            << survey.to_publish.size() << " table(s)";
  return absl::OkStatus();
}

// So that dropping the replication that made the publication spares it.
absl::Status JoinPublication(pg::Connection& source, const Survey& survey) {
  const state::Replication& replication = survey.replication;
  source::Stamp stamp = survey.publication->stamp;
  if (!stamp.is_ours()) return absl::OkStatus();
  stamp.Forget(replication.slot);
  stamp.slots.insert(replication.slot);
  if (stamp.ToComment() == survey.publication->stamp.ToComment()) return absl::OkStatus();
  absl::Status status = source::StampPublication(source, replication.publication, stamp);
  if (status.ok() || IsInterruption(status)) return status;
  LOG(WARNING) << FirstLine(status)
               << "\nHINT: Dropping the replication that made it will end this one.";
  return absl::OkStatus();
}

}  // namespace

absl::Status SetUp(Servers& servers, const Arrivals& arrivals, Survey& survey) {
  pg::Connection& source = *servers.source;
  state::Replication& replication = survey.replication;
  replication.owns_publication |= !survey.publication;
  replication.owns_slot |= !survey.slot;
  RETURN_IF_ERROR(Save(servers, replication));
  RETURN_IF_ERROR(MakeIdentitiesFull(servers, survey));
  if (survey.must_publish) {
    RETURN_IF_ERROR(FillPublication(servers, survey));
  }
  RETURN_IF_ERROR(JoinPublication(source, survey));
  if (!replication.owns_publication) {
    RETURN_IF_ERROR(source::MarkSlot(source, replication.slot));
  }
  ASSIGN_OR_RETURN(replication.members, source::ListMembers(source, survey.publication->oid));
  if (!survey.slot) {
    RETURN_IF_ERROR(DisownIfTaken(servers, source::CreateSlot(source, replication.slot),
                                  replication.owns_slot, replication));
    ASSIGN_OR_RETURN(survey.slot, source::FindSlot(source, replication.slot));
    if (!survey.slot) return Refusal("the new slot was dropped at once", "Run again.");
  }

  replication.publication_oid = survey.publication->oid;
  replication.publication_xmin = survey.publication->xmin;
  NoteSource(*servers.lineage, replication);
  survey.progress = {.position = survey.slot->confirmed, .as_of = absl::Now()};
  // An adopted slot can fall back to before its position here, among another consumer's commits.
  if (replication.owns_slot) survey.progress->last_commit = state::Commit();
  return state::InTransaction(*servers.target, [&] {
    RETURN_IF_ERROR(state::SaveReplication(*servers.target, replication));
    RETURN_IF_ERROR(RecordArrivals(*servers.target, arrivals, survey));
    return state::StartProgress(*servers.target, replication.slot, *survey.progress);
  });
}

absl::Status PrepareToResume(Servers& servers, Survey& survey) {
  pg::Connection& target = *servers.target;
  RETURN_IF_ERROR(Annotate(state::OpenSchema(target).status(),
                           "could not upgrade schema \"pgbarge\" on the target"));
  RETURN_IF_ERROR(state::SettleProgress(target, survey.replication.slot));
  ASSIGN_OR_RETURN(survey.progress, state::FindProgress(target, survey.replication.slot));
  if (!survey.progress)
    return absl::UnavailableError("the position has just been deleted from the target");
  return absl::OkStatus();
}

absl::Status Resume(Servers& servers, const Arrivals& arrivals, Survey& survey) {
  state::Replication& replication = survey.replication;
  NoteSource(*servers.lineage, replication);
  // A replication of format 4 has neither of these.
  if (std::exchange(replication.publication_xmin, survey.publication->xmin).empty()) {
    RETURN_IF_ERROR(source::MarkSlot(*servers.source, replication.slot));
  }
  RETURN_IF_ERROR(state::InTransaction(*servers.target, [&] {
    RETURN_IF_ERROR(RecordArrivals(*servers.target, arrivals, survey));
    return state::SaveReplication(*servers.target, replication);
  }));
  RETURN_IF_ERROR(MakeIdentitiesFull(servers, survey));
  if (survey.to_publish.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(source::Publish(*servers.source, replication.publication, survey.to_publish));
  std::vector<std::string> names;
  names.reserve(survey.to_publish.size());
  for (const source::UserTable& table : survey.to_publish) names.push_back(table.name.Unquoted());
  LOG(INFO) << "taking in " << ListSome(names);
  const std::set<Oid> added = source::OidsOf(survey.to_publish);
  ASSIGN_OR_RETURN(const auto members,
                   source::ListMembers(*servers.source, replication.publication_oid));
  absl::c_copy_if(members, std::back_inserter(replication.members),
                  [&](const source::Member& member) { return added.contains(member.object_oid); });
  return Save(servers, replication);
}

}  // namespace pgbarge::replicator
