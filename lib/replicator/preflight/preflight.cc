#include "lib/replicator/preflight/preflight.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/copy_checks.h"
#include "lib/replicator/preflight/resume_checks.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/preflight/source_checks.h"
#include "lib/replicator/preflight/target_checks.h"
#include "lib/source/slot_lock.h"
#include "lib/source/slot_record.h"
#include "lib/spool/spool.h"

namespace pgbarge::replicator {
namespace {

using Publications = std::map<std::string, source::Publication>;

absl::Status ReadRecord(const Options& options, pg::Connection& target, Preflight& preflight,
                        Findings& findings) {
  RETURN_IF_ERROR(CheckCanKeepState(target, findings));
  const auto recorded = state::FindReplication(target, options.slot);
  if (IsInterruption(recorded.status())) return recorded.status();
  if (!recorded.ok()) {
    findings.Block("state_unreadable", "pgbarge",
                   Annotate(recorded.status(), "could not read schema \"pgbarge\" on the target"));
    preflight.is_state_unreadable = true;
    return absl::OkStatus();
  }
  if (!recorded->has_value()) return absl::OkStatus();
  preflight.replication = **recorded;
  preflight.is_recorded = true;
  if (preflight.replication.is_set_up()) {
    ASSIGN_OR_RETURN(preflight.progress, state::FindProgress(target, options.slot));
    ASSIGN_OR_RETURN(preflight.known, state::ListTables(target, options.slot));
    ASSIGN_OR_RETURN(preflight.baseline, state::FindBaseline(target, options.slot));
  }
  return absl::OkStatus();
}

void CheckSameOptions(const Options& options, const state::Replication& replication,
                      Findings& findings) {
  if (!options.publication.empty() && options.publication != replication.publication) {
    findings.Block(
        "other_publication", options.publication,
        Refusal(absl::StrFormat("slot \"%s\" replicates publication \"%s\", not \"%s\"",
                                options.slot, replication.publication, options.publication),
                "Leave out --publication to resume, or give the new one its own --slot."));
  }
  if (!catalog::IsSameSelection(options.tables, replication.tables) ||
      !catalog::IsSameSelection(options.excluded_tables, replication.excluded_tables)) {
    findings.Block(
        "other_selection", options.slot,
        Refusal(
            absl::StrFormat("slot \"%s\" was set up with --tables='%s' and --exclude-tables='%s'",
                            options.slot, replication.tables, replication.excluded_tables),
            "Leave out both to resume, or give the new selection its own --slot."));
  }
}

absl::Status Forgotten(const Preflight& preflight, const std::string& unmark_sql) {
  return Refusal(
      absl::StrFormat("pgbarge has read slot \"%s\" before, but the target does not know "
                      "it: it was restored from a backup, or is another database",
                      preflight.replication.slot),
      absl::StrFormat("Check --target; another target needs its own --slot. To start over, "
                      "run pgbarge drop with an empty --target=, and start again with an "
                      "empty target. If it does have all up to %s, run on the source: %s;",
                      preflight.slot->confirmed.ToString(), unmark_sql));
}

// For a slot that the target has no record of.
void CheckAdoption(const Options& options, const Publications& publications, bool has_slot_record,
                   const Preflight& preflight, Findings& findings) {
  const std::string& slot = preflight.replication.slot;
  for (const auto& [name, publication] : publications) {
    if (preflight.is_recorded || !publication.comment.slots.contains(slot)) continue;
    if (publication.comment.consumers.contains(slot)) {
      findings.Block(
          "slot_unusable", slot,
          Refusal(absl::StrFormat("slot \"%s\" is that of pgbarge stream, or of a consumer like it",
                                  slot),
                  "Give another name as --slot."));
      return;
    }
    findings.Block(
        "slot_forgotten", slot,
        Forgotten(preflight, "COMMENT ON PUBLICATION " + pg::QuoteIdentifier(name) + " IS NULL"));
    return;
  }
  if (has_slot_record && !preflight.is_recorded) {
    findings.Block("slot_forgotten", slot,
                   Forgotten(preflight, absl::StrFormat("SELECT pg_drop_replication_slot('%s')",
                                                        source::SlotRecordName(slot))));
    return;
  }
  if (options.copy_data) {
    findings.Block(
        "slot_unusable", slot,
        Refusal(absl::StrFormat("slot \"%s\" exists, and the target does not know it", slot),
                "Give another name as --slot. If the target has the rows that the source "
                "had at the slot's position, adopt it with --copy-data=false."));
    return;
  }
  findings.Warn("slot_adopted", slot,
                absl::StrFormat("slot \"%s\" exists, and is read from %s on", slot,
                                preflight.slot->confirmed.ToString()),
                "The target must have the rows that the source had at that position.");
}

absl::Status CheckFirstStart(const Options& options, Servers& servers,
                             const Publications& publications, Preflight& preflight,
                             Findings& findings) {
  pg::Connection& source = *servers.source;
  const state::Replication& replication = preflight.replication;
  const std::string& name = replication.publication;
  preflight.must_publish =
      !preflight.publication || (replication.owns_publication && !preflight.slot);
  if (!preflight.slot) {
    RETURN_IF_ERROR(CheckCanCreateSlots(source, options.copy_data ? 2 : 1, findings));
  } else if (!replication.owns_slot && servers.target.ok()) {
    ASSIGN_OR_RETURN(const auto tag,
                     source::FindSlot(source, source::SlotRecordName(replication.slot)));
    CheckAdoption(options, publications, tag.has_value(), preflight, findings);
  }
  if (preflight.publication) {
    if (!replication.owns_publication &&
        !(replication.tables + replication.excluded_tables).empty()) {
      findings.Block(
          "other_selection", name,
          Refusal(absl::StrFormat("publication \"%s\" exists, and is used as it is", name),
                  "Leave out --tables and --exclude-tables, or give a new --publication."));
    }
    return absl::OkStatus();
  }
  findings.Block("other_publication", name, source::CheckNoCaseVariant(publications, name));
  // Decoding looks a publication up as of each change, so it would not find a younger one.
  if (preflight.slot) {
    findings.Block(
        "publication_missing", name,
        Refusal(absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not",
                                replication.slot, name),
                "Give as --publication one that is older than the slot, or use a new --slot."));
  }
  return CheckCanCreatePublication(source, findings);
}

state::Replication Intent(const Options& options, const Servers& servers) {
  state::Replication intent = {
      .slot = options.slot,
      .publication = options.publication.empty() ? options.slot : options.publication,
      .tables = options.tables,
      .excluded_tables = options.excluded_tables};
  if (servers.identity.ok()) {
    intent.source_system_id = servers.identity->system_id;
    intent.source_database_oid = servers.identity->database_oid;
  }
  return intent;
}

// Of the slot and the publication.
absl::Status CheckSourceObjects(const Options& options, Servers& servers, Preflight& preflight,
                                Findings& findings) {
  state::Replication& replication = preflight.replication;
  ASSIGN_OR_RETURN(const Publications publications, source::ListPublications(*servers.source));
  if (publications.contains(replication.publication)) {
    preflight.publication = publications.at(replication.publication);
  }
  if (!preflight.is_recorded) {
    // One that is left from an earlier replication lacks the tables created since.
    replication.owns_publication =
        !preflight.publication ||
        (!preflight.slot && preflight.publication->comment.slots == std::set{replication.slot});
    replication.owns_slot = !preflight.slot;
  }
  if (preflight.slot) {
    findings.Block("slot_unusable", replication.slot,
                   source::CheckSlotKind(replication.slot, *preflight.slot));
    findings.Block("slot_invalidated", replication.slot,
                   source::CheckNotInvalidated(replication.slot, *preflight.slot));
  }
  return replication.is_set_up()
             ? CheckNothingMissed(servers, preflight, findings)
             : CheckFirstStart(options, servers, publications, preflight, findings);
}

absl::Status CheckTables(const Options& options, Servers& servers, Preflight& preflight,
                         Findings& findings) {
  ASSIGN_OR_RETURN(preflight.tables,
                   CheckSourceTables(options, *servers.source, preflight, findings));
  if (!servers.target.ok()) return absl::OkStatus();
  if (preflight.replication.is_set_up()) {
    RETURN_IF_ERROR(AcceptNewTables(options, servers, preflight, findings));
  } else if (options.copy_data) {
    preflight.to_copy = source::OidsOf(preflight.tables);
    RETURN_IF_ERROR(CheckCanCopy(servers, preflight.tables, findings));
  }
  return CheckTargetTables(servers, preflight, findings);
}

}  // namespace

absl::StatusOr<Preflight> RunPreflight(const Options& options, Servers& servers,
                                       Findings& findings) {
  findings.Block("spill_directory", options.spill_directory,
                 spool::Spool::Open(options.memory_limit, options.spill_directory).status());
  RETURN_IF_ERROR(CheckServers(servers, findings));
  Preflight preflight = {.replication = Intent(options, servers)};
  // Before the target's position is read, which a running replication keeps ahead of the slot's.
  if (servers.source.ok()) {
    ASSIGN_OR_RETURN(preflight.slot, source::FindSlot(*servers.source, options.slot));
  }
  if (servers.target.ok()) {
    RETURN_IF_ERROR(ReadRecord(options, *servers.target, preflight, findings));
  }
  if (!servers.source.ok() || preflight.is_state_unreadable) return preflight;
  if (preflight.is_recorded && servers.identity.ok()) {
    const absl::Status same_source = CheckSameSource(*servers.identity, preflight.replication);
    findings.Block("other_source", options.slot, same_source);
    if (!same_source.ok()) return preflight;
  }
  ASSIGN_OR_RETURN(preflight.job_tables, source::ListJobTables(*servers.source));
  if (preflight.replication.finished) {
    findings.Block("finished", options.slot, Finished(options.slot));
    return preflight;
  }
  if (!preflight.replication.is_set_up()) {
    preflight.replication.no_owner = options.no_owner;
    preflight.replication.no_acl = options.no_acl;
  }
  CheckSameOptions(options, preflight.replication, findings);
  RETURN_IF_ERROR(CheckSourceObjects(options, servers, preflight, findings));
  if (!preflight.publication && !preflight.must_publish) return preflight;

  // Listing a publication's tables waits for their locks, which replicating them does not.
  const absl::Status status = CheckTables(options, servers, preflight, findings);
  if (pg::LostLockWait(status)) {
    preflight.has_postponed = !preflight.unpublished.empty();
    preflight.tables = {};
    preflight.to_copy = {};
    preflight.to_publish = {};
    findings.Add(
        preflight.replication.is_set_up() ? Severity::kWarning : Severity::kBlocker, "not_checked",
        "tables",
        WithHint(Annotate(status, "could not check the tables, as one is locked on the source"),
                 "Run pgbarge check once the lock is gone. To find it, run there: SELECT pid, "
                 "relation::regclass FROM pg_locks WHERE mode = 'AccessExclusiveLock';"));
    return preflight;
  }
  RETURN_IF_ERROR(status);
  return preflight;
}

absl::Status Finished(const std::string& slot) {
  return Refusal(
      absl::StrFormat("a cutover has finished the replication of slot \"%s\" to this target", slot),
      "To replicate the other way, swap --source and --target. To forget this direction, run "
      "pgbarge drop.");
}

}  // namespace pgbarge::replicator
