#include "lib/replicator/setup/dry_run.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/warnings.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/replicator/unpublished/stages.h"

namespace pgbarge::replicator {

absl::StatusOr<std::vector<Finding>> DryRunStart(const Options& options, bool jobs_will_stop,
                                                 const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  Servers servers = Connect(options, stop);
  RETURN_IF_ERROR(CheckStop(stop));
  Findings findings;
  ASSIGN_OR_RETURN(Preflight preflight,
                   RunPreflight(options, servers, findings, /*with_capture_sql=*/true));
  if (preflight.facts.slot && preflight.facts.slot->active_pid != 0) {
    findings.Warn("slot_in_use", options.slot,
                  absl::StrFormat("slot \"%s\" is in use by source process %d", options.slot,
                                  preflight.facts.slot->active_pid),
                  "That is as it should be while replicate runs. Stop any other consumer.");
  }
  if (!servers.source.ok() || !servers.target.ok()) return findings.Sorted();
  if (!IsReselected(preflight.facts, preflight.plan)) ReportNewTables(preflight, findings);
  NoteMapping(preflight.plan, findings);
  if (!preflight.facts.is_set_up()) {
    const absl::Status planned =
        PlanAddedTables(options, servers, preflight, findings, tablesync::Rehearsal::kEverything)
            .status();
    if (pg::LostLockWait(planned)) {
      findings.Block("not_checked", "schema",
                     WithHint(planned, "Try again once the lock is gone."));
    } else {
      RETURN_IF_ERROR(planned);
    }
  }
  if (!jobs_will_stop) {
    RETURN_IF_ERROR(CheckNoJobsOnTarget(servers, preflight, findings));
  }
  RETURN_IF_ERROR(CheckUnpublished(servers, preflight, findings));
  RETURN_IF_ERROR(AddWarnings(servers, preflight.plan.replication, findings));
  return findings.Sorted();
}

}  // namespace pgbarge::replicator
