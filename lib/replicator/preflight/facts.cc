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
  if (!facts.record) return absl::OkStatus();
  if (!facts.record->is_set_up())
    return facts.record->resyncs ? Store(state::ReadBaseline(target, slot), facts.baseline)
                                 : absl::OkStatus();
  facts.start = facts.record->finished ? Start::kFinished : Start::kResume;
  return pg::Overlap({&target},
                     {[&] { return Store(state::FindProgress(target, slot), facts.progress); },
                      [&] { return Store(state::ListTables(target, slot), facts.known); },
                      [&] { return Store(state::ReadBaseline(target, slot), facts.baseline); }});
}

}  // namespace

absl::StatusOr<Facts> ReadFacts(Servers& servers, const std::string& slot, Findings& findings) {
  Facts facts;
  // A running replication keeps the target's LSN between the slot's and the end of the source's
  // WAL, so the three are read in that order.
  if (servers.source.ok()) {
    pg::Connection& source = *servers.source;
    RETURN_IF_ERROR(pg::Overlap(
        servers.Reached(),
        {[&] { return Store(source::FindSlot(servers.slot_server(), slot), facts.slot); },
         [&] { return Store(source::ListPublications(source), facts.publications); },
         [&] { return Store(capture::FindInstallation(source), facts.capture); },
         [&] { return Store(source::ListJobTables(source), facts.job_tables); }}));
  }
  if (servers.target.ok()) {
    RETURN_IF_ERROR(ReadTargetFacts(*servers.target, slot, facts, findings));
  }
  if (!servers.source.ok()) return facts;
  if (facts.start == Start::kResume) {
    ASSIGN_OR_RETURN(facts.wal_end, source::ReadWalEnd(servers.slot_server()));
  } else if (facts.slot) {
    ASSIGN_OR_RETURN(const auto record,
                     source::FindSlot(*servers.source, source::SlotRecordName(slot)));
    facts.has_slot_record = record.has_value();
  }
  return facts;
}

}  // namespace pgbarge::replicator
