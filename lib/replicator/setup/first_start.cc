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

void RecordSource(const source::SystemIdentity& source, state::Replication& replication) {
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

absl::Status MakeIdentitiesFull(Servers& servers, const Preflight& preflight) {
  for (const source::UserTable& table : preflight.to_make_full) {
    ASSIGN_OR_RETURN(const source::FormerIdentity former,
                     source::ReadIdentity(*servers.source, table.oid));
    if (former.kind == "f") continue;
    RETURN_IF_ERROR(state::SaveFormerIdentity(*servers.target, preflight.replication.slot, former));
    RETURN_IF_ERROR(source::MakeIdentityFull(*servers.source, table.name));
    LOG(INFO) << "set REPLICA IDENTITY FULL on table " << table.name.ToString();
  }
  return absl::OkStatus();
}

absl::Status FillPublication(Servers& servers, Preflight& preflight) {
  pg::Connection& source = *servers.source;
  state::Replication& replication = preflight.replication;
  if (!preflight.publication) {
    RETURN_IF_ERROR(DisownIfTaken(
        servers,
        source::CreatePublication(source, replication.publication, {.slots = {replication.slot}}),
        replication.owns_publication, replication));
    ASSIGN_OR_RETURN(auto publications, source::ListPublications(source));
    preflight.publication = publications[replication.publication];
  }
  ASSIGN_OR_RETURN(const std::set<Oid> published,
                   source::ListPublishedOids(source, replication.publication));
  std::vector<source::UserTable> missing = preflight.to_publish;
  std::erase_if(missing,
                [&](const source::UserTable& table) { return published.contains(table.oid); });
  RETURN_IF_ERROR(source::Publish(source, replication.publication, missing));
  LOG(INFO) << "created publication \"" << replication.publication << "\" for "
            << preflight.to_publish.size() << " table(s)";
  return absl::OkStatus();
}

// So that dropping the replication that made the publication spares it.
absl::Status JoinPublication(pg::Connection& source, const Preflight& preflight) {
  const state::Replication& replication = preflight.replication;
  source::PublicationComment comment = preflight.publication->comment;
  if (!comment.is_ours()) return absl::OkStatus();
  comment.Forget(replication.slot);
  comment.slots.insert(replication.slot);
  if (comment.ToString() == preflight.publication->comment.ToString()) return absl::OkStatus();
  absl::Status status = source::CommentOnPublication(source, replication.publication, comment);
  if (status.ok() || IsInterruption(status)) return status;
  LOG(WARNING) << FirstLine(status)
               << "\nHINT: Dropping the replication that made it will end this one.";
  return absl::OkStatus();
}

}  // namespace

absl::Status SetUp(Servers& servers, const AddedTables& added, Preflight& preflight) {
  pg::Connection& source = *servers.source;
  state::Replication& replication = preflight.replication;
  replication.owns_publication |= !preflight.publication;
  replication.owns_slot |= !preflight.slot;
  RETURN_IF_ERROR(Save(servers, replication));
  RETURN_IF_ERROR(MakeIdentitiesFull(servers, preflight));
  if (preflight.must_publish) {
    RETURN_IF_ERROR(FillPublication(servers, preflight));
  }
  RETURN_IF_ERROR(JoinPublication(source, preflight));
  if (!replication.owns_publication) {
    RETURN_IF_ERROR(source::RecordSlotUse(source, replication.slot));
  }
  ASSIGN_OR_RETURN(replication.members,
                   source::ListPublishedObjects(source, preflight.publication->oid));
  if (!preflight.slot) {
    RETURN_IF_ERROR(DisownIfTaken(servers, source::CreateSlot(source, replication.slot),
                                  replication.owns_slot, replication));
    ASSIGN_OR_RETURN(preflight.slot, source::FindSlot(source, replication.slot));
    if (!preflight.slot) return Refusal("the new slot was dropped at once", "Run again.");
  }

  replication.publication_oid = preflight.publication->oid;
  replication.publication_xmin = preflight.publication->xmin;
  RecordSource(*servers.identity, replication);
  preflight.progress = {.position = preflight.slot->confirmed, .as_of = absl::Now()};
  // An adopted slot can fall back to before its position here, among another consumer's commits.
  if (replication.owns_slot) preflight.progress->last_commit = state::Commit();
  return state::InTransaction(*servers.target, [&] {
    RETURN_IF_ERROR(state::SaveReplication(*servers.target, replication));
    RETURN_IF_ERROR(RecordAddedTables(*servers.target, added, preflight));
    return state::StartProgress(*servers.target, replication.slot, *preflight.progress);
  });
}

absl::Status PrepareToResume(Servers& servers, Preflight& preflight) {
  pg::Connection& target = *servers.target;
  RETURN_IF_ERROR(Annotate(state::OpenSchema(target).status(),
                           "could not upgrade schema \"pgbarge\" on the target"));
  RETURN_IF_ERROR(state::FlushProgress(target, preflight.replication.slot));
  ASSIGN_OR_RETURN(preflight.progress, state::FindProgress(target, preflight.replication.slot));
  if (!preflight.progress)
    return absl::UnavailableError("the position has just been deleted from the target");
  return absl::OkStatus();
}

absl::Status Resume(Servers& servers, const AddedTables& added, Preflight& preflight) {
  state::Replication& replication = preflight.replication;
  RecordSource(*servers.identity, replication);
  // A replication of format 4 has neither of these.
  if (std::exchange(replication.publication_xmin, preflight.publication->xmin).empty()) {
    RETURN_IF_ERROR(source::RecordSlotUse(*servers.source, replication.slot));
  }
  RETURN_IF_ERROR(state::InTransaction(*servers.target, [&] {
    RETURN_IF_ERROR(RecordAddedTables(*servers.target, added, preflight));
    return state::SaveReplication(*servers.target, replication);
  }));
  RETURN_IF_ERROR(MakeIdentitiesFull(servers, preflight));
  if (preflight.to_publish.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(source::Publish(*servers.source, replication.publication, preflight.to_publish));
  std::vector<std::string> names;
  names.reserve(preflight.to_publish.size());
  for (const source::UserTable& table : preflight.to_publish)
    names.push_back(table.name.Unquoted());
  LOG(INFO) << "taking in " << ListSome(names);
  const std::set<Oid> published = source::OidsOf(preflight.to_publish);
  ASSIGN_OR_RETURN(const auto members,
                   source::ListPublishedObjects(*servers.source, replication.publication_oid));
  absl::c_copy_if(
      members, std::back_inserter(replication.members),
      [&](const source::PublishedObject& member) { return published.contains(member.object_oid); });
  return Save(servers, replication);
}

}  // namespace pgbarge::replicator
