#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/findings.h"
#include "lib/source/publications.h"
#include "lib/source/slots.h"
#include "lib/state/progress.h"
#include "lib/state/replication.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {

// What is there, and so what is left to make. It is whole only if no blocker was found.
struct Preflight {
  // As the target has it or, at the very first start, as it is to be.
  state::Replication replication;
  bool is_recorded = false;
  bool is_state_unreadable = false;         // The target's record could not be read.
  std::optional<state::Progress> progress;  // Once it is set up.

  std::optional<source::Slot> slot;
  std::optional<source::Publication> publication;
  // Whether pgbarge has yet to fill the publication, which an interrupted start may have begun.
  bool must_publish = false;

  // Whether a table's rows have yet to be copied. It need not exist on the target then.
  bool AwaitsCopy(Oid table) const {
    return to_copy.contains(table) || (known.contains(table) && known.at(table).pending);
  }

  std::vector<source::PublishedTable> tables;  // Published, or about to be.
  state::Tables known;                         // What the target has recorded of those.
  std::optional<state::Baseline> baseline;
  bool has_postponed = false;  // Some new tables are to be tried again soon.
  std::set<Oid> to_copy;       // Not recorded yet.

  std::vector<source::UserTable> unpublished;  // Selected, and created after the first start.
  std::vector<source::UserTable> to_publish;
  std::vector<source::UserTable> to_make_full;
  std::set<Oid> job_tables;               // As in source::ListJobTables().
  std::optional<std::string> needs_text;  // Why values cannot travel in binary.
};

// Looks at both ends, and adds all that stands in the way to `findings`. Changes nothing.
absl::StatusOr<Preflight> RunPreflight(const Options& options, Servers& servers,
                                       Findings& findings);

// The refusal for a replication that a cutover has finished.
absl::Status Finished(const std::string& slot);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_
