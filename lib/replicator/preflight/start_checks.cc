#include "lib/replicator/preflight/start_checks.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/options.h"
#include "lib/source/slot_lock.h"
#include "lib/source/slot_record.h"

namespace pgbarge::replicator {
namespace {

using source::kResync;

constexpr const char* kHowToReselect =
    "Leave out such flags to resume, or pass --reselect to change the selection.";

void CheckSlotAndOptions(const Options& options, const Facts& facts,
                         const state::Replication& replication, Findings& findings) {
  if (facts.slot) {
    findings.Block("slot_unusable", options.slot, source::CheckSlotKind(options.slot, *facts.slot));
    findings.Block("slot_invalidated", options.slot,
                   source::CheckNotInvalidated(options.slot, *facts.slot));
  }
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
            kHowToReselect));
  }
  const mapping::Flags given = mapping::Normalized(MappingFlags(options));
  for (const mapping::FlagKind& kind : mapping::kFlagKinds) {
    const std::vector<std::string>& remembered = replication.mapping.flags().*kind.values;
    if ((MappingFlags(options).*kind.values).empty() || given.*kind.values == remembered) continue;
    findings.Block("other_selection", options.slot,
                   Refusal(absl::StrFormat("slot \"%s\" was set up with %s='%s'", options.slot,
                                           kind.name, absl::StrJoin(remembered, "', '")),
                           kHowToReselect));
  }
}

absl::Status Forgotten(const std::string& slot, const Facts& facts, const std::string& forget_sql) {
  return Refusal(
      absl::StrFormat("pgbarge has read slot \"%s\" before, but the target does not know "
                      "it: it was restored from a backup, or is another database",
                      slot),
      absl::StrFormat("Check --target; another target needs its own --slot. To start over, "
                      "run pgbarge drop with an empty --target=, and start again with an "
                      "empty target. If it does have all up to %s, run on the source: %s;",
                      facts.slot->confirmed.ToString(), forget_sql));
}

// Checks whether the first start may read a slot that it did not create.
void CheckAdoption(const Options& options, const Facts& facts, Findings& findings) {
  const std::string& slot = options.slot;
  for (const auto& [name, publication] : facts.publications) {
    if (facts.record || !publication.comment.slots.contains(slot)) continue;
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
        Forgotten(slot, facts, "COMMENT ON PUBLICATION " + pg::QuoteIdentifier(name) + " IS NULL"));
    return;
  }
  if (facts.has_slot_record && !facts.record) {
    findings.Block("slot_forgotten", slot,
                   Forgotten(slot, facts,
                             absl::StrFormat("SELECT pg_drop_replication_slot('%s')",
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
                                facts.slot->confirmed.ToString()),
                "The target must have the rows that the source had at that position.");
}

// ALTER PUBLICATION leaves no trace in the stream, and none in the catalog but a new row version.
absl::Status CheckNotAltered(const source::Publication& publication,
                             const state::Replication& replication) {
  const bool is_narrowed = replication.owns_publication && !publication.has_all_actions();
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
          kResync, is_narrowed ? "have it publish all actions again, and " : "",
          pg::QuoteLiteral(replication.slot)));
}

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

void CheckFirstStart(const Options& options, const Facts& facts, const StartPlan& plan,
                     bool knows_target, Findings& findings) {
  const state::Replication& replication = plan.replication;
  const std::string& name = replication.publication;
  CheckSlotAndOptions(options, facts, replication, findings);
  if (!replication.owns_slot && knows_target) CheckAdoption(options, facts, findings);
  if (plan.request.existing) {
    if (!replication.owns_publication &&
        !(replication.tables + replication.excluded_tables).empty()) {
      findings.Block(
          "other_selection", name,
          Refusal(absl::StrFormat("publication \"%s\" exists, and is used as it is", name),
                  "Leave out --tables and --exclude-tables, or give a new --publication."));
    }
    return;
  }
  source::CheckMayCreate(
      facts.publications, name,
      /*is_wanted=*/options.publication.empty() || options.create_publication || facts.record,
      facts.slot ? replication.slot : "", findings);
}

void CheckResume(const Options& options, const Facts& facts, const StartPlan& plan,
                 const absl::StatusOr<source::SystemIdentity>& identity, Findings& findings) {
  const state::Replication& replication = plan.replication;
  const std::string& slot = replication.slot;
  CheckSlotAndOptions(options, facts, replication, findings);
  if (!facts.slot) {
    findings.Block(
        "slot_missing", slot,
        Refusal(absl::StrFormat(
                    "slot \"%s\" no longer exists on the source, so changes may have been missed",
                    slot),
                kResync));
  }
  if (!facts.progress) {
    findings.Block("position_missing", slot,
                   Refusal(absl::StrFormat("the position of slot \"%s\" is missing from table "
                                           "\"pgbarge.progress\" on the target",
                                           slot),
                           kResync));
  } else {
    const Lsn lsn = facts.progress->position;
    // A table's copy may be ahead of apply.
    Lsn furthest = lsn;
    for (const auto& [oid, table] : facts.known) furthest = std::max(furthest, table.snapshot);
    // Without a replication connection, which is a blocker too, the timelines are not known.
    findings.Block(
        "source_diverged", slot,
        source::CheckWalContains(
            identity.value_or(source::SystemIdentity{.timelines = {replication.source_timeline}}),
            facts.wal_end, replication.source_timeline, replication.source_started, furthest,
            TargetWording(slot)));
    if (facts.slot) findings.Block("slot_ahead", slot, source::CheckNoGap(slot, *facts.slot, lsn));
  }
  if (plan.request.existing && plan.request.existing->oid == replication.publication_oid) {
    findings.Block("publication_altered", replication.publication,
                   CheckNotAltered(*plan.request.existing, replication));
  } else {
    findings.Block("publication_missing", replication.publication,
                   Refusal(absl::StrFormat("publication \"%s\" was dropped or renamed on the "
                                           "source, so changes may have been missed",
                                           replication.publication),
                           kResync));
  }
}

source::ReaderWording TargetWording(const std::string& slot) {
  return {.name = "the target",
          .start_over = std::string(kResync),
          .how_to_accept = [slot](const std::set<Oid>& members) {
            return absl::StrFormat(
                "run on the target: DELETE FROM pgbarge.members WHERE slot = %s AND member_oid IN "
                "(%s);",
                pg::QuoteLiteral(slot), absl::StrJoin(members, ", "));
          }};
}

source::KnownPublication KnownPublicationOf(const state::Replication& replication) {
  const bool is_kept = replication.owns_publication && replication.is_captured();
  return {.name = replication.publication,
          .oid = replication.publication_oid,
          .xmin = replication.publication_xmin,
          .is_own = replication.owns_publication,
          .members = replication.members,
          .may_recreate = is_kept,
          .is_kept_by_capture = is_kept};
}

}  // namespace pgbarge::replicator
