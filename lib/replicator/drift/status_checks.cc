#include "lib/replicator/drift/status_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/replicator/drift/schema_changes.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/run/initial_copy.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/state/objects.h"

namespace pgbarge::replicator {
namespace {

// Warns of the statements that the copy has given up, and of an unfinished copy. Returns whether
// the copy is finished.
bool ReportCopy(const std::vector<state::Step>& steps, const std::set<std::string>& event_triggers,
                int64_t owed, const Preflight& preflight, Findings& findings) {
  for (const state::Step& step : steps) {
    if (!step.problem.empty() && !event_triggers.contains(step.object))
      WarnOfStep(step, step.problem, findings);
  }
  const int64_t tables = absl::c_count_if(preflight.facts.known, [&](const auto& entry) {
    return entry.second.pending || preflight.plan.requests.contains(entry.first);
  });
  const int64_t statements = absl::c_count_if(steps, IsLeftOfCopy) + owed;
  if (preflight.plan.replication.resyncs) {
    findings.Warn("copy_unfinished", preflight.plan.replication.slot, "the resync is not finished",
                  "Let pgbarge replicate finish it.");
    return false;
  }
  if (preflight.facts.is_set_up() && tables + statements == 0) return true;
  findings.Warn("copy_unfinished", preflight.plan.replication.slot,
                preflight.facts.is_set_up()
                    ? absl::StrFormat("the copy has %d table(s) and %d statement(s) to go", tables,
                                      statements)
                    : "the first start is not finished",
                "Let pgbarge replicate finish it.");
  return false;
}

}  // namespace

absl::StatusOr<Preflight> RunStatusChecks(const Options& options, Servers& servers,
                                          Findings& findings) {
  RETURN_IF_ERROR(servers.target.status());
  ASSIGN_OR_RETURN(const auto record, state::FindReplication(*servers.target, options.slot));
  if (!record) {
    return Refusal(NoReplication(options.slot),
                   "Give the same --target and --slot as to replicate. A first start shows here "
                   "once it has passed its checks.");
  }
  // The findings of an unfinished first start are ignored, as the flags that it was given are not
  // known.
  Findings ignored;
  ASSIGN_OR_RETURN(Preflight preflight,
                   RunPreflight(options, servers, record->is_set_up() ? findings : ignored));
  ASSIGN_OR_RETURN(const auto steps, state::ListSteps(*servers.target, options.slot));
  std::vector<state::StoredObject> owed;
  if (record->is_captured()) {
    ASSIGN_OR_RETURN(owed, state::ListOwedObjects(*servers.target, options.slot));
  }
  ASSIGN_OR_RETURN(const pg::Result event_triggers,
                   servers.target->Query(
                       "SELECT format('event trigger %I', evtname) FROM pg_event_trigger", {}));
  const bool is_copied =
      ReportCopy(steps, event_triggers.Texts(), std::ssize(owed), preflight, findings);
  ReportNewTables(preflight, findings);
  if (!preflight.plan.has_tables || !preflight.facts.is_set_up()) return preflight;

  RETURN_IF_ERROR(CheckRoutineBodies(servers, preflight.plan.replication.mapping, findings));
  // Until the copy is finished, the target is bound to lack objects.
  const auto changes = FindSchemaChanges(servers, preflight, steps,
                                         is_copied ? Depth::kAllObjects : Depth::kRewrittenTables);
  if (pg::LostLockWait(changes.status())) {
    findings.Warn("not_checked", "schema", "could not compare the schemas, as a table is locked",
                  "Try again once the lock is gone.");
  } else {
    RETURN_IF_ERROR(changes.status());
    ReportSchemaChanges(*changes, findings);
  }
  return preflight;
}

}  // namespace pgbarge::replicator
