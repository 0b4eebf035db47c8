#include "lib/replicator/preflight/resume_checks.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

using source::kStartOver;

absl::Status Diverged(absl::string_view evidence) {
  return Refusal(
      absl::StrCat(
          "the source was restored or has failed over, and lacks changes that the target has: ",
          evidence),
      absl::StrCat("Give the original server as --source, if it still exists. Otherwise the two "
                   "have diverged. ",
                   kStartOver));
}

absl::Status CheckTimeline(const source::SystemIdentity& source, const source::Timeline& known,
                           Lsn position) {
  if (known.id == 0) return absl::OkStatus();
  const auto ours = absl::c_find_if(source.timelines, [&](const source::Timeline& timeline) {
    return timeline.id == known.id &&
           (timeline.start == known.start || timeline.start == Lsn() || known.start == Lsn());
  });
  if (ours == source.timelines.end()) {
    return Diverged(absl::StrFormat(
        "its timeline %d does not descend from the timeline %d that the target followed",
        source.timelines.back().id, known.id));
  }
  const auto next = std::next(ours);
  if (next == source.timelines.end() || position <= next->start) return absl::OkStatus();
  return Diverged(absl::StrFormat("its timeline %d forked at %s, and the target is at %s", next->id,
                                  next->start.ToString(), position.ToString()));
}

absl::Status CheckPosition(Servers& servers, const Preflight& preflight, Findings& findings) {
  const std::string& slot = preflight.replication.slot;
  if (!preflight.progress) {
    findings.Block("position_missing", slot,
                   Refusal(absl::StrFormat("the position of slot \"%s\" is missing from table "
                                           "\"pgbarge.progress\" on the target",
                                           slot),
                           kStartOver));
    return absl::OkStatus();
  }
  const Lsn position = preflight.progress->position;
  absl::Status history;
  if (servers.identity.ok())
    history = CheckTimeline(*servers.identity, preflight.replication.source_timeline, position);
  ASSIGN_OR_RETURN(const pg::Result wal, servers.source->Query(R"(
      SELECT pg_is_in_recovery(), CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                                       ELSE pg_current_wal_flush_lsn() END - '0/0')",
                                                               {}));
  if (const Lsn end(wal.front().Int(1)); history.ok() && position > end) {
    history = Diverged(absl::StrFormat("its WAL ends at %s, and the target is at %s",
                                       end.ToString(), position.ToString()));
    // A standby that has restarted replays its WAL again.
    if (wal.front().Bool(0)) history = WithCode(history, absl::StatusCode::kUnavailable);
  }
  findings.Block("source_diverged", slot, history);
  if (preflight.slot)
    findings.Block("slot_ahead", slot, source::CheckNoGap(slot, *preflight.slot, position));
  return absl::OkStatus();
}

// ALTER PUBLICATION leaves no trace in the stream, and none in the catalog but a new row version.
absl::Status CheckNotAltered(const source::Publication& publication,
                             const state::Replication& replication) {
  const bool is_narrowed =
      replication.owns_publication &&
      !(publication.inserts && publication.updates && publication.deletes && publication.truncates);
  if (replication.publication_xmin.empty() ? !is_narrowed
                                           : replication.publication_xmin == publication.xmin) {
    return absl::OkStatus();
  }
  return Refusal(
      absl::StrFormat(
          "publication \"%s\" was altered on the source, so changes may have been missed",
          replication.publication),
      absl::StrFormat(
          "%s Or, if you know that none were, as when only its owner has changed, %srun "
          "on the target: UPDATE pgbarge.replications SET publication_xmin = NULL WHERE "
          "slot = %s;",
          kStartOver, is_narrowed ? "have it publish all actions again, and " : "",
          pg::QuoteLiteral(replication.slot)));
}

// Takes nothing for durable, so the slot stays where it is.
class LastCommitFinder : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& transaction) override {
    ASSIGN_OR_RETURN(const bool has_changes, apply::HasChanges(transaction));
    if (has_changes) last = {.lsn = transaction.commit_lsn, .time = transaction.commit_time};
    return has_changes && stops_at_first ? absl::AbortedError("") : absl::OkStatus();
  }
  absl::StatusOr<Lsn> Flush(Lsn /*position*/) override { return Lsn(); }

  bool stops_at_first = false;
  state::Commit last;
};

}  // namespace

absl::Status CheckSameSource(const source::SystemIdentity& source,
                             const state::Replication& replication) {
  if (replication.source_system_id == source.system_id &&
      replication.source_database_oid == source.database_oid) {
    return absl::OkStatus();
  }
  return Refusal(
      absl::StrFormat("the target knows slot \"%s\" as that of another source database or cluster",
                      replication.slot),
      "Check --source, or give this replication its own --slot. If that source is gone, "
      "pgbarge drop --target-only makes the target forget it.");
}

absl::Status CheckNothingMissed(Servers& servers, Preflight& preflight, Findings& findings) {
  state::Replication& replication = preflight.replication;
  if (!preflight.slot) {
    findings.Block(
        "slot_missing", replication.slot,
        Refusal(absl::StrFormat(
                    "slot \"%s\" no longer exists on the source, so changes may have been missed",
                    replication.slot),
                kStartOver));
  }
  RETURN_IF_ERROR(CheckPosition(servers, preflight, findings));
  if (!preflight.publication || preflight.publication->oid != replication.publication_oid) {
    findings.Block("publication_missing", replication.publication,
                   Refusal(absl::StrFormat("publication \"%s\" was dropped or renamed on the "
                                           "source, so changes may have been missed",
                                           replication.publication),
                           kStartOver));
    return absl::OkStatus();
  }
  findings.Block("publication_altered", replication.publication,
                 CheckNotAltered(*preflight.publication, replication));
  ASSIGN_OR_RETURN(const auto members,
                   source::ListPublishedObjects(*servers.source, replication.publication_oid));
  if (replication.source_timeline.id == 0) replication.members = members;
  ASSIGN_OR_RETURN(replication.members,
                   CompareMembers(*servers.source, replication, members, findings));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<source::PublishedObject>> CompareMembers(
    pg::Connection& source, const state::Replication& replication,
    const std::vector<source::PublishedObject>& current, Findings& findings) {
  std::map<Oid, source::PublishedObject> departed;
  for (const source::PublishedObject& member : replication.members) departed[member.oid] = member;
  std::vector<source::PublishedObject> arrived;
  for (const source::PublishedObject& member : current) {
    if (departed.erase(member.oid) == 0) arrived.push_back(member);
  }

  for (const source::PublishedObject& member : arrived) {
    const auto before = absl::c_find_if(departed, [&](const auto& entry) {
      return entry.second.object_oid == member.object_oid || entry.second.name == member.name;
    });
    if (before == departed.end()) continue;
    findings.Block(
        "member_replaced", member.name,
        Refusal(
            absl::StrFormat(
                "%s left publication \"%s\" and was put back, or had its row filter or column "
                "list changed, so changes may have been missed",
                member.name, replication.publication),
            absl::StrFormat(
                "%s Or, if you know that none were, run on the target: DELETE FROM pgbarge.members "
                "WHERE slot = %s AND member_oid = %d;",
                kStartOver, pg::QuoteLiteral(replication.slot), before->first)));
    departed.erase(before);
  }

  std::vector<source::PublishedObject> members;
  members.reserve(departed.size() + current.size());
  for (const auto& [oid, member] : departed) members.push_back(member);
  // In our own publication, a namesake is a new table like any other.
  ASSIGN_OR_RETURN(const std::vector<std::string> still_existing,
                   source::FindStillExisting(source, members, !replication.owns_publication));
  for (const std::string& name : still_existing) {
    findings.Block(
        "member_removed", name,
        Refusal(absl::StrFormat("%s is no longer in publication \"%s\", so its changes are missed",
                                name, replication.publication),
                absl::StrFormat("%s Or, to go on without it, run on the target: DELETE FROM "
                                "pgbarge.members WHERE slot = %s AND member_oid IN (%s);",
                                kStartOver, pg::QuoteLiteral(replication.slot),
                                absl::StrJoin(source::OidsOf(members), ", "))));
  }
  members.insert(members.end(), current.begin(), current.end());
  return members;
}

absl::StatusOr<cdc::StreamOptions> StreamOptions(const Options& options, Servers& servers,
                                                 const state::Replication& replication) {
  ASSIGN_OR_RETURN(std::string publication, InEncodingOfValues(servers, replication.publication));
  return cdc::StreamOptions{
      .source = options.source,
      .slot = options.slot,
      .publication = std::move(publication),
      .encoding = EncodingOfValues(servers),
      .memory_limit = options.memory_limit - apply::ApplierMemory(options.memory_limit),
      .spill_directory = options.spill_directory,
      .catch_up = options.catch_up,
      .catch_up_lag = options.catch_up_lag,
      .spill_limit = options.spill_limit,
      .network_timeout = options.network_timeout,
      .lc_monetary = servers.lc_monetary};
}

absl::StatusOr<bool> HasChangesWaiting(const Options& options, Servers& servers,
                                       const state::Replication& replication, Lsn position) {
  ASSIGN_OR_RETURN(cdc::StreamOptions stream, StreamOptions(options, servers, replication));
  stream.start = position;
  ASSIGN_OR_RETURN(stream.end, source::CurrentWalLsn(*servers.source));
  stream.binary = false;
  stream.catch_up = false;
  LastCommitFinder finder;
  finder.stops_at_first = true;
  absl::Status status = cdc::Stream(stream, finder, servers.source->stop());
  if (status.ok() || absl::IsAborted(status)) return !status.ok();
  return status;
}

absl::Status CheckSameHistory(cdc::StreamOptions stream, Lsn slot_position,
                              const state::Progress& progress, const std::stop_token& stop) {
  if (!progress.last_commit || slot_position >= progress.position) return absl::OkStatus();
  stream.start = slot_position;
  stream.end = progress.position;
  stream.catch_up = false;
  LastCommitFinder finder;
  RETURN_IF_ERROR(cdc::Stream(stream, finder, stop));
  const state::Commit expected =
      progress.last_commit->lsn >= slot_position ? *progress.last_commit : state::Commit();
  if (finder.last == expected) return absl::OkStatus();
  return Diverged(
      absl::StrFormat("its transactions from %s to %s are not those that the target applied",
                      slot_position.ToString(), progress.position.ToString()));
}

}  // namespace pgbarge::replicator
