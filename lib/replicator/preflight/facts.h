// What the two servers hold of a replication. Checks read these facts, and nothing changes them.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_FACTS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_FACTS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/capture/capture.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/source/resume_checks.h"
#include "lib/source/slots.h"
#include "lib/state/progress.h"
#include "lib/state/replication.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {

enum class Start {
  kFirst,  // The first start has not begun, or was interrupted.
  kResume,
  kFinished,  // A cutover has ended this direction.
  kUnknown,   // Schema pgbarge on the target is unreadable.
};

struct Facts {
  // Whether the first start has finished.
  bool is_set_up() const { return start == Start::kResume || start == Start::kFinished; }

  Start start = Start::kFirst;

  // From the target. All but `record` are empty until the first start has finished.
  std::optional<state::Replication> record;
  std::optional<state::Progress> progress;
  state::Tables known;
  state::Baseline baseline;

  // From the source, if it could be reached.
  std::optional<source::Slot> slot;
  bool has_slot_record = false;  // The physical slot of source/slot_record.h exists.
  std::map<std::string, source::Publication> publications;
  source::WalEnd wal_end;
  capture::Installation capture;
  std::set<Oid> job_tables;  // As in source::ListJobTables().
};

// Reads whichever servers could be reached. An unreadable schema pgbarge is a blocker in
// `findings`.
absl::StatusOr<Facts> ReadFacts(Servers& servers, const std::string& slot, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_FACTS_H_
