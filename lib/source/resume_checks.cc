#include "lib/source/resume_checks.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"

namespace pgbarge::source {

absl::StatusOr<WalEnd> ReadWalEnd(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result wal, source.Query(R"(
      SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                  ELSE pg_current_wal_flush_lsn() END - '0/0', pg_is_in_recovery())",
                                                      {}));
  return WalEnd{.lsn = Lsn(wal.front().Int(0)), .is_standby = wal.front().Bool(1)};
}

absl::Status Diverged(const ReaderWording& reader, absl::string_view evidence) {
  return Refusal(
      absl::StrFormat(
          "the source was restored or has failed over, and lacks changes that %s has: %s",
          reader.name, evidence),
      "Give the original server as --source, if it still exists. Otherwise the two have "
      "diverged. " +
          reader.start_over);
}

absl::Status CheckWalContains(const SystemIdentity& source, const WalEnd& end,
                              const Timeline& followed, const std::string& started, Lsn lsn,
                              const ReaderWording& reader) {
  const auto ours = absl::c_find_if(source.timelines, [&](const Timeline& timeline) {
    return timeline.id == followed.id &&
           (timeline.start == followed.start || timeline.start == Lsn() || followed.start == Lsn());
  });
  if (ours == source.timelines.end()) {
    return Diverged(
        reader,
        absl::StrFormat("its timeline %d does not descend from the timeline %d that %s followed",
                        source.timelines.back().id, followed.id, reader.name));
  }
  // A standby that has run all along has taken its reader with it to the new timeline.
  const bool has_restarted = started.empty() || started != source.server_started;
  if (const auto next = std::next(ours);
      has_restarted && next != source.timelines.end() && lsn > next->start) {
    return Diverged(reader,
                    absl::StrFormat("its timeline %d forked at %s, and %s is at %s", next->id,
                                    next->start.ToString(), reader.name, lsn.ToString()));
  }
  if (lsn <= end.lsn) return absl::OkStatus();
  const absl::Status diverged =
      Diverged(reader, absl::StrFormat("its WAL ends at %s, and %s is at %s", end.lsn.ToString(),
                                       reader.name, lsn.ToString()));
  // A standby that has restarted replays its WAL again.
  return end.is_standby ? WithCode(diverged, absl::StatusCode::kUnavailable) : diverged;
}

absl::StatusOr<std::vector<PublishedObject>> CompareMembers(
    pg::Connection& source, const KnownPublication& known,
    const std::vector<PublishedObject>& current, const ReaderWording& reader, Findings& findings) {
  std::map<Oid, PublishedObject> removed;
  for (const PublishedObject& member : known.members) removed[member.oid] = member;
  std::vector<PublishedObject> added;
  for (const PublishedObject& member : current) {
    if (removed.erase(member.oid) == 0) added.push_back(member);
  }

  if (known.is_kept_by_capture && !removed.empty()) {
    ASSIGN_OR_RETURN(const pg::Result withdrawn,
                     source.Query("SELECT member_oid FROM pgbarge_capture.withdrawn", {}));
    for (const Oid oid : withdrawn.ObjectIds()) removed.erase(oid);
  }
  for (const PublishedObject& member : added) {
    const auto before = absl::c_find_if(removed, [&](const auto& entry) {
      return entry.second.object_oid == member.object_oid ||
             (entry.second.name == member.name && !known.may_recreate);
    });
    if (before == removed.end()) continue;
    findings.Block(
        "member_replaced", member.name,
        Refusal(absl::StrFormat(
                    "%s left publication \"%s\" and was put back, or had its row filter or column "
                    "list changed, so changes may have been missed",
                    member.name, known.name),
                absl::StrCat(reader.start_over, " Or, if you know that none were, ",
                             reader.how_to_accept({before->first}))));
    removed.erase(before);
  }

  std::vector<PublishedObject> members = Collect(removed, &decltype(removed)::value_type::second);
  // In pgbarge's own publication, a table with the name of a dropped one is simply a new table.
  ASSIGN_OR_RETURN(const std::set<std::string> still_existing,
                   FindStillExisting(source, members, /*also_by_name=*/!known.is_own));
  for (const std::string& name : still_existing) {
    findings.Block(
        "member_removed", name,
        Refusal(absl::StrFormat("%s is no longer in publication \"%s\", so its changes are missed",
                                name, known.name),
                absl::StrCat(reader.start_over, " Or, to go on without it, ",
                             reader.how_to_accept(OidsOf(members)))));
  }
  members.insert(members.end(), current.begin(), current.end());
  return members;
}

}  // namespace pgbarge::source
