// Plans the statements that give the target a part of the source's schema, and tries them there.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_SCHEMA_COPY_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_SCHEMA_COPY_H_

#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/tablesync/rehearsal.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::replicator {

class SchemaCopy {
 public:
  // `source_objects` are from mapping::ListSourceObjects().
  SchemaCopy(const Options& options, Servers& servers, const Preflight& preflight,
             const std::vector<catalog::Object>& source_objects, tablesync::Rehearsal rehearsal)
      : options_(options),
        servers_(servers),
        preflight_(preflight),
        replication_(preflight.plan.replication),
        rehearsal_(rehearsal),
        source_{.objects = source_objects} {}

  // Returns the statements that create `tables` on the target, after a dry run of them there.
  absl::StatusOr<std::vector<state::Step>> Plan(const std::set<Oid>& tables, Findings& findings);

 private:
  absl::Status ReadRest();
  absl::Status ReadShapes();
  absl::Status Dump();
  tablesync::SchemaRequest Request(const std::set<Oid>& tables) const;
  std::vector<state::Step> VacuumSteps(const std::set<Oid>& tables) const;

  const Options& options_;
  Servers& servers_;
  const Preflight& preflight_;
  const state::Replication& replication_;
  tablesync::Rehearsal rehearsal_;
  std::set<catalog::Address> excluded_extensions_;
  std::vector<source::HiddenObject> hidden_;
  std::string roles_sql_;
  std::vector<state::Step> new_schemas_;
  Selection selection_;
  tablesync::SourceSchema source_;
  tablesync::TargetSchema target_;
  std::optional<absl::Status> dumped_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_SCHEMA_COPY_H_
