#include "lib/replicator/setup/teardown.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/origin.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/resync_checks.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/setup/capture_setup.h"
#include "lib/source/option_names.h"
#include "lib/source/publication_ddl.h"
#include "lib/source/slot_lock.h"
#include "lib/source/slot_record.h"
#include "lib/state/conflicts.h"
#include "lib/state/schema.h"
#include "lib/state/steps.h"
#include "lib/tablesync/ddl_runner.h"

namespace pgbarge::replicator {
namespace {

using Report = std::vector<std::string>;

absl::Status DropSlot(pg::Connection& source, const std::string& name, bool is_ours,
                      Report& report) {
  ASSIGN_OR_RETURN(std::optional<source::Slot> slot, source::FindSlot(source, name));
  if (absl::Status kind = slot ? source::CheckSlotKind(name, *slot) : absl::OkStatus();
      !kind.ok()) {
    if (!is_ours) return kind;
    report.push_back(
        absl::StrFormat("kept slot \"%s\", which is no longer that of this replication", name));
    return absl::OkStatus();
  }
  if (slot) {
    ASSIGN_OR_RETURN(slot, source::WaitForSlot(source, name, is_ours));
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

// Restores a table's replica identity. If it must stay FULL, returns the name of the publication
// that needs that.
absl::StatusOr<std::string> Restore(pg::Connection& source, const source::FormerIdentity& former,
                                    Report& report) {
  ASSIGN_OR_RETURN(const source::Restoration restoration, source::RestoreIdentity(source, former));
  if (!restoration.publication.empty()) {
    report.push_back(
        absl::StrFormat("kept REPLICA IDENTITY FULL on table %s, which publication \"%s\" needs",
                        restoration.table, restoration.publication));
  } else if (!restoration.table.empty()) {
    report.push_back("restored the replica identity of table " + restoration.table);
  }
  return restoration.publication;
}

// Records `former` in the comment of `other_publication`, if pgbarge made that publication, so that
// dropping it restores the replica identity.
absl::Status RecordIdentityInComment(pg::Connection& source, const source::FormerIdentity& former,
                                     const std::string& other_publication) {
  ASSIGN_OR_RETURN(auto publications, source::ListPublications(source));
  source::PublicationComment& comment = publications[other_publication].comment;
  if (!comment.is_ours()) return absl::OkStatus();
  comment.made_full.push_back(former);
  return source::CommentOnPublication(source, other_publication, comment);
}

// Restores the replica identities that the publication's comment records. This runs before the
// publication is dropped, so that another call can finish after a failure.
absl::Status RestoreFromComment(pg::Connection& source, const std::string& name,
                                const source::PublicationComment& comment, Report& report) {
  for (const source::FormerIdentity& former : comment.made_full) {
    RETURN_IF_ERROR(source::Unpublish(source, name, former.table_oid));
    ASSIGN_OR_RETURN(const std::string other_publication, Restore(source, former, report));
    if (other_publication.empty()) continue;
    RETURN_IF_ERROR(RecordIdentityInComment(source, former, other_publication));
  }
  return absl::OkStatus();
}

// Selects a slot that may read publication $1, and whether it is known to. $2 has the slots that
// are known not to. A subscription may be in any cluster, so only its walsender's command tells,
// while it runs.
constexpr const char* kOtherReaderSql = R"(
    SELECT slot_name, reads IS NOT NULL
    FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid,
         substring(query FROM $$^START_REPLICATION .*publication_names ('(?:[^']|'')*').*\)$$) names,
         LATERAL (SELECT strpos(lower(translate(',' || names || ',', $$'" $$, '')),
                                lower(translate(',' || $1 || ',', $$'" $$, ''))) > 0) found (reads)
    WHERE database = current_database() AND plugin = 'pgoutput' AND NOT temporary
      AND slot_name <> ALL ($2) AND reads IS NOT FALSE
    ORDER BY 2 DESC, 1 LIMIT 1)";

// Whether a subscription, or another program that is not pgbarge, needs the publication or may.
absl::StatusOr<bool> IsReadByOthers(pg::Connection& source, const std::string& name,
                                    const state::Replication& replication, Report& report) {
  if (name == source::SlotRecordName(replication.slot)) return false;
  ASSIGN_OR_RETURN(const auto publications, source::ListPublications(source));
  std::set<std::string> ours = {replication.slot};
  for (const auto& [other, publication] : publications) {
    ours.insert(publication.comment.slots.begin(), publication.comment.slots.end());
  }
  ASSIGN_OR_RETURN(const pg::Result reader,
                   source.Query(kOtherReaderSql, {name, pg::ArrayLiteral(ours)}));
  // Nobody has had time to subscribe to the publication of a first start that has failed.
  const bool is_new = replication.owns_publication && !replication.is_set_up();
  if (reader.empty() || (is_new && !reader.front().Bool(1))) return false;
  report.push_back(absl::StrFormat(
      "kept publication \"%s\", which slot \"%s\" %s too; once that is gone, run drop again%s",
      name, reader.front().Text(0), reader.front().Bool(1) ? "reads" : "may read",
      reader.front().Bool(1) ? ""
                             : ", or if it does not, run on the source: DROP PUBLICATION " +
                                   pg::QuoteIdentifier(name) + ";"));
  return true;
}

// Drops a publication that pgbarge made, unless another slot still reads it.
absl::Status LeavePublication(Servers& servers, const std::string& name,
                              const source::Publication& publication,
                              const state::Replication& replication, Report& report) {
  pg::Connection& source = *servers.source;
  const std::string& slot = replication.slot;
  source::PublicationComment comment = publication.comment;
  for (const std::string& other : publication.comment.slots) {
    ASSIGN_OR_RETURN(const auto found, source::FindSlot(source, other));
    // A physical slot of that name stands for one on a standby.
    if (!found || !(found->in_this_database || found->plugin.empty()) || other == slot)
      comment.Forget(other);
  }
  if (!comment.slots.empty()) {
    RETURN_IF_ERROR(source::CommentOnPublication(source, name, comment));
    report.push_back(absl::StrFormat("kept publication \"%s\", which slot \"%s\" reads too", name,
                                     *comment.slots.begin()));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(bool is_read, IsReadByOthers(source, name, replication, report));
  if (!is_read && servers.standby) {
    ASSIGN_OR_RETURN(is_read, IsReadByOthers(*servers.standby, name, replication, report));
  }
  if (is_read) return absl::OkStatus();
  RETURN_IF_ERROR(RestoreFromComment(source, name, comment, report));
  RETURN_IF_ERROR(source::DropPublication(source, name));
  report.push_back(absl::StrFormat("dropped publication \"%s\"", name));
  return absl::OkStatus();
}

// Drops or leaves each publication of the slot. Without a record on the target, `replication` has
// only the slot's name.
absl::Status LeavePublications(Servers& servers, const state::Replication& replication,
                               Report& report) {
  pg::Connection& source = *servers.source;
  ASSIGN_OR_RETURN(const auto publications, source::ListPublications(source));
  for (const auto& [name, publication] : publications) {
    const bool is_named = name == replication.publication;
    const bool is_owned =
        is_named && replication.owns_publication &&
        (!replication.is_set_up() || publication.oid == replication.publication_oid);
    if (is_owned || publication.comment.slots.contains(replication.slot)) {
      RETURN_IF_ERROR(LeavePublication(servers, name, publication, replication, report));
    } else if (is_named) {
      report.push_back(
          absl::StrFormat("kept publication \"%s\", which was not made for this slot", name));
    }
  }
  return source
      .Query(R"(SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                WHERE (slot_name IN ($1, $2) OR starts_with(slot_name, $3))
                  AND slot_type = 'physical' AND restart_lsn IS NULL)",
             {source::SlotRecordName(replication.slot), servers.standby ? replication.slot : "",
              source::ConsumerSlotPrefix(source, replication.slot)})
      .status();
}

absl::Status RestoreIdentities(Servers& servers, const state::Replication& replication,
                               Report& report) {
  const std::string& slot = replication.slot;
  ASSIGN_OR_RETURN(const auto identities, state::ListFormerIdentities(*servers.target, slot));
  for (const source::FormerIdentity& former : identities) {
    ASSIGN_OR_RETURN(const std::string needed_by, Restore(*servers.source, former, report));
    if (needed_by.empty()) {
      RETURN_IF_ERROR(state::DeleteFormerIdentity(*servers.target, slot, former.table_oid));
    } else if (needed_by == replication.publication) {
      RETURN_IF_ERROR(RecordIdentityInComment(*servers.source, former, needed_by));
    }
  }
  return absl::OkStatus();
}

// Call this once the slot's publications are gone, as they need the identities.
absl::Status DropCapture(pg::Connection& source, const std::string& slot, Report& report) {
  ASSIGN_OR_RETURN(std::string line,
                   LeaveCapture(source, slot, [&](const source::FormerIdentity& former) {
                     ASSIGN_OR_RETURN(const std::string needed_by, Restore(source, former, report));
                     return needed_by.empty() ? absl::OkStatus()
                                              : RecordIdentityInComment(source, former, needed_by);
                   }));
  if (!line.empty()) report.push_back(std::move(line));
  return absl::OkStatus();
}

// Puts back what apply has set aside, and reports what the copy has left undone.
absl::Status SettleSteps(pg::Connection& target, const std::string& slot, Report& report) {
  ASSIGN_OR_RETURN(const state::Tables tables, state::ListTables(target, slot));
  ASSIGN_OR_RETURN(const std::vector<state::Step> steps, state::ListSteps(target, slot));
  std::vector<std::string> missing;
  for (const auto& [oid, table] : tables) {
    if (table.pending) missing.push_back("the rows of table " + table.name.Unquoted());
  }
  for (const state::Step& step : steps) {
    if (step.stage == state::Stage::kRestore) {
      RETURN_IF_ERROR(target.Run(
          absl::StrCat(catalog::kTryReplicaRoleSql, "SET LOCAL search_path = '';", step.sql)));
      report.push_back("restored the target's " + step.object);
    } else if (step.stage == state::Stage::kCutover) {
      report.push_back(
          absl::StrCat("a cutover would have run on the target: ", tablesync::ShownSql(step)));
    } else if (step.problem.empty() && step.stage != state::Stage::kVacuum) {
      missing.push_back(step.object);
    }
  }
  if (!missing.empty()) {
    report.push_back(
        absl::StrCat("the copy was unfinished, so start again only with an empty "
                     "target; this one lacks ",
                     ListSome(missing)));
  }
  return absl::OkStatus();
}

absl::Status Forget(pg::Connection& target, const state::Replication& replication, Report& report) {
  int64_t conflicts = 0;
  bool removed = false;
  RETURN_IF_ERROR(state::InTransaction(target, [&] {
    RETURN_IF_ERROR(SettleSteps(target, replication.slot, report));
    RETURN_IF_ERROR(state::DeleteReplication(target, replication));
    ASSIGN_OR_RETURN(conflicts, state::CountConflicts(target, replication.slot));
    ASSIGN_OR_RETURN(removed, state::RemoveSchemaIfUnused(target));
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(pg::DropOrigins(target));
  report.push_back(
      removed ? "removed pgbarge's tables from the target"
              : absl::StrFormat("removed slot \"%s\" from schema \"pgbarge\" on the target",
                                replication.slot));
  if (conflicts > 0) {
    report.push_back(
        absl::StrFormat("kept %d row(s) in table pgbarge.conflicts, as they may be the only copy "
                        "of what was passed over",
                        conflicts));
  }
  return absl::OkStatus();
}

// Removes the replication from both servers. The target's record goes last, so that another call
// can finish what this one began.
absl::Status TearDown(Servers& servers, const state::Replication& replication, bool with_slot,
                      Report& report) {
  RETURN_IF_ERROR(servers.identity.status());
  RETURN_IF_ERROR(CheckSameSource(*servers.identity, replication));
  RETURN_IF_ERROR(state::OpenSchema(*servers.target).status());
  if (with_slot) {
    RETURN_IF_ERROR(DropSlot(servers.slot_server(), replication.slot, /*is_ours=*/true, report));
  }
  RETURN_IF_ERROR(LeavePublications(servers, replication, report));
  RETURN_IF_ERROR(RestoreIdentities(servers, replication, report));
  RETURN_IF_ERROR(DropCapture(*servers.source, replication.slot, report));
  return Forget(*servers.target, replication, report);
}

absl::StatusOr<std::optional<state::Replication>> FindRecord(absl::StatusOr<pg::Connection>& target,
                                                             const std::string& slot) {
  RETURN_IF_ERROR(target.status());
  return Annotate(state::FindReplication(*target, slot),
                  "could not read schema \"pgbarge\" on the target");
}

absl::Status DropOnTargetOnly(const Options& options, const std::stop_token& stop, Report& report) {
  absl::StatusOr<pg::Connection> target = ConnectToTarget(options, stop);
  ASSIGN_OR_RETURN(const auto replication, FindRecord(target, options.slot));
  if (!replication) {
    report.push_back(NoReplication(options.slot));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const int writer, pg::FindTaggedSession(*target, WriterTag(*replication)));
  if (writer != 0) {
    return Refusal(absl::StrFormat("another pgbarge process is applying slot \"%s\"", options.slot),
                   absl::StrFormat("Stop that process. If it is gone, run on the target: SELECT "
                                   "pg_terminate_backend(%d);",
                                   writer));
  }
  RETURN_IF_ERROR(Forget(*target, *replication, report));
  report.emplace_back("if the source still exists, its slot holds WAL there until it is dropped");
  return absl::OkStatus();
}

absl::Status ReportReverseReplication(pg::Connection& target, const std::string& name,
                                      Report& report) {
  ASSIGN_OR_RETURN(const auto slot, source::FindSlot(target, name));
  if (slot && slot->in_this_database) {
    report.push_back(
        absl::StrFormat("kept the reverse replication, whose slot \"%s\" holds WAL on the target "
                        "until pgbarge drop is run "
                        "with --source and --target swapped",
                        name));
  }
  return absl::OkStatus();
}

// Lists the database's remaining slots, in case --slot was mistyped or forgotten.
absl::Status ReportOtherSlots(pg::Connection& source, Report& report) {
  ASSIGN_OR_RETURN(const pg::Result slots, source.Query(R"(
      SELECT slot_name FROM pg_replication_slots
      WHERE database = current_database() AND plugin = 'pgoutput' AND NOT temporary ORDER BY 1)",
                                                        {}));
  for (const pg::Row row : slots.rows()) {
    report.push_back(absl::StrFormat("kept slot \"%s\", which --slot does not name", row.Text(0)));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> IsConsumersSlot(pg::Connection& source, const std::string& slot) {
  ASSIGN_OR_RETURN(const auto publications, source::ListPublications(source));
  return absl::c_any_of(publications, [&](const auto& entry) {
    return entry.second.comment.consumers.contains(slot);
  });
}

absl::Status DropOnSource(const Options& options, const std::stop_token& stop, Report& report) {
  constexpr const char* kWithoutTarget = "With an empty --target=, drop frees the source alone.";
  const bool with_target = !options.target.empty();
  Servers servers = Connect(options, stop, with_target);
  RETURN_IF_ERROR(servers.source.status());
  pg::SessionId holder;
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  ASSIGN_OR_RETURN(const bool is_consumers, IsConsumersSlot(*servers.source, options.slot));
  if (with_target) {
    const auto replication = FindRecord(servers.target, options.slot);
    RETURN_IF_ERROR(WithHint(replication.status(), kWithoutTarget));
    if (replication->has_value()) {
      RETURN_IF_ERROR(TearDown(servers, **replication, /*with_slot=*/true, report));
      return (*replication)->finished
                 ? ReportReverseReplication(*servers.target, options.slot, report)
                 : absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto slot, source::FindSlot(servers.slot_server(), options.slot));
    if (slot) {
      return Refusal(NoReplication(options.slot) + ", so that slot may be another target's",
                     absl::StrCat("Check --target and --slot. ", kWithoutTarget));
    }
  }
  RETURN_IF_ERROR(DropSlot(servers.slot_server(), options.slot, /*is_ours=*/false, report));
  RETURN_IF_ERROR(LeavePublications(servers, {.slot = options.slot}, report));
  RETURN_IF_ERROR(DropCapture(*servers.source, options.slot, report));
  if (with_target) {
    report.push_back(NoReplication(options.slot));
  } else if (!is_consumers) {
    report.emplace_back(
        "for a replication, drop with --target also restores replica identities, and removes the "
        "state on the target");
  }
  return ReportOtherSlots(servers.slot_server(), report);
}

}  // namespace

absl::StatusOr<Report> Drop(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<Report> {
    RETURN_IF_ERROR(CheckOptions(options));
    if (options.source.empty() && options.target.empty()) {
      return absl::InvalidArgumentError("give a source, a target or both");
    }
    Report report;
    absl::Status status = options.source.empty() ? DropOnTargetOnly(options, stop, report)
                                                 : DropOnSource(options, stop, report);
    if (status.ok()) return report;
    if (report.empty()) return status;
    return WithHint(WithDetail(status, absl::StrCat("So far: ", absl::StrJoin(report, "; "), ".")),
                    "Run drop again, as a role that owns what is left.");
  });
}

absl::Status DropFinishedSlot(Servers& servers, const std::string& slot) {
  pg::SessionId holder;
  RETURN_IF_ERROR(TakeOver(servers, slot, holder));
  Report report;
  RETURN_IF_ERROR(DropSlot(servers.slot_server(), slot, /*is_ours=*/true, report));
  RETURN_IF_ERROR(HandOverCapture(servers, slot));
  return servers.slot_server().Run("SELECT pg_advisory_unlock_all()");
}

absl::Status GiveUpSlot(const Options& options, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
  pg::SessionId holder;
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  ASSIGN_OR_RETURN(const auto replication, FindRecord(servers.target, options.slot));
  if (!replication || !(replication->is_set_up() || replication->resyncs)) {
    return Refusal(NoReplication(options.slot),
                   "Give the same --target and --slot as to replicate.");
  }
  RETURN_IF_ERROR(servers.identity.status());
  RETURN_IF_ERROR(CheckSameSource(*servers.identity, *replication));
  RETURN_IF_ERROR(CheckNotCutOver(servers, *replication, "resync"));
  ASSIGN_OR_RETURN(const auto steps, state::ListSteps(*servers.target, options.slot));
  if (!replication->resyncs && absl::c_any_of(steps, [](const state::Step& step) {
        return step.problem.empty() && step.stage == state::Stage::kSchema;
      })) {
    return Refusal("cannot resync, as the target has not got its schema yet", source::kStartOver);
  }
  ASSIGN_OR_RETURN(const auto publications, source::ListPublications(*servers.source));
  const auto publication = publications.find(replication->publication);
  if (!replication->owns_publication &&
      (publication == publications.end() || !publication->second.has_all_actions())) {
    return Refusal(
        absl::StrFormat(
            "cannot resync, as publication \"%s\" is missing or leaves out some kinds of change",
            replication->publication),
        "Create it as it was. If the target is meant to keep rows that the source deletes, start "
        "over instead.");
  }
  RETURN_IF_ERROR(CheckMayResync(servers, *replication));
  Report report;
  RETURN_IF_ERROR(DropSlot(servers.slot_server(), options.slot, /*is_ours=*/true, report));
  if (replication->owns_publication && publication != publications.end()) {
    state::Replication whichever = *replication;
    whichever.publication_oid = publication->second.oid;
    RETURN_IF_ERROR(LeavePublications(servers, whichever, report));
  }
  for (const std::string& line : report) LOG(INFO) << line;
  return state::InTransaction(*servers.target,
                              [&] { return state::BeginResync(*servers.target, options.slot); });
}

absl::Status UndoSetUp(const Options& options, pg::SessionId holder, const std::stop_token& stop) {
  // This opens new connections, as the old ones may be broken or stopped in mid-statement.
  Servers servers = Connect(options, stop);
  RETURN_IF_ERROR(servers.source.status());
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  ASSIGN_OR_RETURN(const auto replication, FindRecord(servers.target, options.slot));
  if (!replication || replication->is_set_up() || replication->resyncs) return absl::OkStatus();
  Report report;
  return TearDown(servers, *replication, replication->owns_slot, report);
}

}  // namespace pgbarge::replicator
