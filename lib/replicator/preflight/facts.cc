#include "lib/replicator/preflight/facts.h"

#include "lib/base/status.h"
#include "lib/source/slot_record.h"

namespace pgbarge::replicator {
namespace {

absl::Status ReadTargetFacts(pg::Connection& target, const std::string& slot, Facts& facts,
                             Findings& findings) {
  const auto record = state::FindReplication(target, slot);
  if (IsInterruption(record.status())) return record.status();
  if (!record.ok()) {
    findings.Block("state_unreadable", "pgbarge",
                   Annotate(record.status(), "could not read schema \"pgbarge\" on the target"));
    facts.start = Start::kUnknown;
    return absl::OkStatus();
  }
  facts.record = *record;
  if (!facts.record || !facts.record->is_set_up()) return absl::OkStatus();
  facts.start = facts.record->finished ? Start::kFinished : Start::kResume;
  ASSIGN_OR_RETURN(facts.progress, state::FindProgress(target, slot));
  ASSIGN_OR_RETURN(facts.known, state::ListTables(target, slot));
  ASSIGN_OR_RETURN(facts.baseline, state::ReadBaseline(target, slot));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Facts> ReadFacts(Servers& servers, const std::string& slot, Findings& findings) {
  Facts facts;
  // A running replication keeps the target's LSN between the slot's and the end of the source's
  // WAL, so the three are read in that order.
  if (servers.source.ok()) {
    ASSIGN_OR_RETURN(facts.slot, source::FindSlot(*servers.source, slot));
  }
  if (servers.target.ok()) {
    RETURN_IF_ERROR(ReadTargetFacts(*servers.target, slot, facts, findings));
  }
  if (!servers.source.ok()) return facts;
  ASSIGN_OR_RETURN(facts.publications, source::ListPublications(*servers.source));
  ASSIGN_OR_RETURN(facts.capture, capture::FindInstallation(*servers.source));
  ASSIGN_OR_RETURN(facts.job_tables, source::ListJobTables(*servers.source));
  if (facts.start == Start::kResume) {
    ASSIGN_OR_RETURN(facts.wal_end, source::ReadWalEnd(*servers.source));
  } else if (facts.slot) {
    ASSIGN_OR_RETURN(const auto record,
                     source::FindSlot(*servers.source, source::SlotRecordName(slot)));
    facts.has_slot_record = record.has_value();
  }
  return facts;
}

}  // namespace pgbarge::replicator
