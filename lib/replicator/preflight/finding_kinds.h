// How the commands treat each kind of finding.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDING_KINDS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDING_KINDS_H_

#include "lib/replicator/replicator.h"
#include "lib/source/findings.h"

namespace pgbarge::replicator {

using source::Findings;
using source::ListSome;
using source::Severity;
using source::WarningLog;

// What a warning does to a cutover. A blocker always stops it.
enum class AtCutover {
  kBlocks,
  // The warning means that the target lacks something. The refusal offers a word for
  // --accept-missing that covers this one finding.
  kNeedsAcceptance,
  kNeedsAcceptanceOfKind,  // As kNeedsAcceptance, but the refusal offers the kind's name.
  kPasses,
};

struct FindingKind {
  AtCutover at_cutover = AtCutover::kBlocks;
  bool is_shown_by_status = true;
  // A new table with this finding is not added, even if it is a warning.
  bool keeps_new_table_out = false;
};

// A kind that has no row in the table gets the defaults above, so a new one blocks a cutover.
FindingKind KindOf(const Finding& finding);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDING_KINDS_H_
