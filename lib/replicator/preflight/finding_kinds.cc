#include "lib/replicator/preflight/finding_kinds.h"

#include <map>

namespace pgbarge::replicator {

FindingKind KindOf(const Finding& finding) {
  using enum AtCutover;
  static const auto& kinds = *new std::map<std::string, FindingKind>{
      {"column_not_published", {kNeedsAcceptance}},
      {"database_privilege_differs", {kNeedsAcceptance}},
      {"event_trigger_missing", {kNeedsAcceptance}},
      {"extension_table", {kNeedsAcceptance}},
      {"jobs_not_carried", {kNeedsAcceptance}},
      {"not_checked", {kNeedsAcceptance}},
      {"old_name_in_routine", {kNeedsAcceptance}},
      {"replica_trigger", {kNeedsAcceptance}},
      {"rows_differ", {kNeedsAcceptance}},
      {"schema_drift", {kNeedsAcceptance}},
      {"sequence_not_carried", {kNeedsAcceptance}},
      {"setting_not_carried", {kNeedsAcceptance}},
      {"source_may_be_written", {kNeedsAcceptance}},
      {"switch_not_revertible", {kNeedsAcceptanceOfKind}},
      {"table_differs", {kNeedsAcceptance}},
      {"table_missing", {kNeedsAcceptance}},
      {"table_not_published", {kNeedsAcceptance}},
      {"table_renamed", {kNeedsAcceptance}},
      {"target_thinned", {.at_cutover = kNeedsAcceptanceOfKind}},
      {"type_incompatible", {kNeedsAcceptance}},
      {"unlogged_table", {kNeedsAcceptance}},
      {"large_objects", {kNeedsAcceptanceOfKind}},

      {"actions_not_published", {kPasses}},
      {"collation_differs", {kPasses}},
      {"column_not_filled", {kPasses}},
      {"ddl_not_captured", {kPasses}},
      {"generated_key", {kPasses}},
      {"job_stays", {kPasses}},
      {"key_not_shared", {kPasses}},
      {"keyless_table", {kPasses}},
      {"member_added", {kPasses}},
      {"missing_privilege", {kPasses}},
      {"object_differs", {kPasses}},
      {"published_via_root", {kPasses}},
      {"not_timed", {kPasses}},
      {"session_pooling", {kPasses}},
      {"role_differs", {kPasses}},
      {"slot_near_limit", {kPasses}},
      {"slot_not_synchronized", {kPasses}},
      {"standby_feedback", {kPasses}},
      {"step_given_up", {kPasses}},
      {"table_exists", {kPasses}},
      {"target_not_durable", {kPasses}},
      {"target_read_only", {kPasses}},
      {"type_differs", {kPasses}},
      {"view_not_refreshed", {kPasses}},
      // A cutover compares the rows of such a table, and blocks with "rows_differ".
      {"table_rewritten", {kPasses}},
      {"table_fed_twice", {.at_cutover = kPasses, .keeps_new_table_out = true}},

      // The status report has fields of its own for these two.
      {"copy_unfinished", {.is_shown_by_status = false}},
      {"finished", {.is_shown_by_status = false}},
      // This finding is about the process that runs the check, which is not the one that
      // replicates.
      {"spill_directory", {.is_shown_by_status = false}}};
  const auto kind = kinds.find(finding.name);
  return kind == kinds.end() ? FindingKind() : kind->second;
}

}  // namespace pgbarge::replicator
