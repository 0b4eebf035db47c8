#include "lib/tablesync/outdated_ddl.h"

#include "absl/algorithm/container.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/mapping/source_names.h"
#include "lib/pg/tokens.h"
#include "lib/state/tables.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/entry_sql.h"

namespace pgbarge::tablesync {

using state::Stage;
using state::Step;

absl::Status DropStep(pg::Connection& target, const std::string& slot, const Step& step) {
  RETURN_IF_ERROR(state::ForgetDigest(target, slot, step.object));
  return target.Run(state::FinishStepSql(step));
}

absl::Status FollowRenames(pg::Connection& target, const std::string& slot,
                           std::vector<Step>& steps) {
  ASSIGN_OR_RETURN(state::Tables known, state::ListTables(target, slot));
  ASSIGN_OR_RETURN(const auto relations, catalog::ListRelations(target));
  // Each table has a step that vacuums it, under the name that its other steps use.
  Renames renames;
  for (const Step& step : steps) {
    const auto there = relations.find(known[step.table].target_oid);
    if (step.stage != Stage::kVacuum || there == relations.end()) continue;
    const std::vector<pg::Token> tokens = pg::Tokenize(step.sql);
    const catalog::TableName planned = {pg::NameOf(tokens[tokens.size() - 3]),
                                        pg::NameOf(tokens.back())};
    if (planned != there->second.name) renames[planned] = there->second.name;
  }
  std::string updates;
  for (Step& step : steps) {
    const std::string sql = renames.empty() ? step.sql : WithRenamedTables(step.sql, renames);
    if (std::exchange(step.sql, sql) != sql) updates += state::RewriteStepSql(step);
  }
  return updates.empty() ? absl::OkStatus() : target.Run(updates);
}

absl::StatusOr<bool> IsStepOutdated(const CopyContext& context, pg::Connection& target,
                                    const Step& step) {
  if (step.table == 0) return false;
  ASSIGN_OR_RETURN(const state::Baseline baseline, state::ReadBaseline(target, context.slot));
  ASSIGN_OR_RETURN(pg::Connection source, pg::Connection::Open(context.source));
  ASSIGN_OR_RETURN(const std::vector<catalog::Object> objects,
                   mapping::ListSourceObjects(source, context.mapping));
  // A step that creates no object of its own, such as a grant, goes by its table.
  const bool creates = baseline.contains(step.object);
  return absl::c_none_of(objects, [&](const catalog::Object& object) {
    const auto planned = baseline.find(object.Name());
    return object.table == step.table && planned != baseline.end() &&
           planned->second == object.digest &&
           (creates ? planned->first == step.object
                    : object.address == catalog::TableAddress(step.table));
  });
}

}  // namespace pgbarge::tablesync
