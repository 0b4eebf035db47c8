#include "lib/ddl/owed_keys.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/catalog/descriptions.h"
#include "lib/ddl/alteration.h"
#include "lib/ddl/mapped_records.h"
#include "lib/pg/error.h"
#include "lib/state/steps.h"

namespace pgbarge::ddl {
namespace {

absl::Status AddKey(TargetSchema& schema, const std::string& slot, const Policy& policy,
                    const Json& stored, const Json& wanted) {
  RETURN_IF_ERROR(schema.Begin("", /*keeps_search_path=*/false));
  Baseline baseline(schema, slot);
  RETURN_IF_ERROR(
      baseline.Load({AddressOf(stored), {catalog::kPgClass, OidOf(stored, "table")}}, {}));
  const capture::Record record;
  Alteration alteration({schema, baseline, policy, nullptr, [](Oid /*table*/) { return false; }},
                        record, {{.before = wanted, .after = wanted}});
  RETURN_IF_ERROR(alteration.Prepare());
  RETURN_IF_ERROR(alteration.Finish());
  RETURN_IF_ERROR(state::SaveObjects(schema.connection(), slot, {ToStored(stored)}));
  return schema.End();
}

absl::Status InTargetTransaction(pg::Connection& target, absl::FunctionRef<absl::Status()> body) {
  RETURN_IF_ERROR(target.Run("BEGIN"));
  absl::Status status = body();
  if (IsInterruption(status)) return status;
  RETURN_IF_ERROR(target.Run(status.ok() ? "COMMIT" : "ROLLBACK"));
  return status;
}

}  // namespace

absl::Status AddOwedKeys(pg::SharedConnection& source, pg::Connection& target,
                         const std::string& slot, const Policy& policy) {
  ASSIGN_OR_RETURN(const auto owed, state::ListOwedObjects(target, slot));
  TargetSchema schema(target);
  for (const state::StoredObject& object : owed) {
    ASSIGN_OR_RETURN(const Json stored, capture::ParseJson(object.description));
    ASSIGN_OR_RETURN(Json wanted, source.Call(DescribeForTarget, policy.mapping, stored));
    // A later record drops it, or brings the one that has replaced it.
    if (wanted.is_null()) {
      RETURN_IF_ERROR(state::DeleteObjects(target, slot, {object.address}));
      continue;
    }
    wanted["is_valid"] = Member(stored, "is_valid");
    const auto add = [&] { return AddKey(schema, slot, policy, stored, wanted); };
    absl::Status status = InTargetTransaction(target, add);
    if (pg::SqlState(status) == pg::sqlstate::kForeignKeyViolation) {
      const std::string problem = absl::StrFormat("%s is left NOT VALID, as rows break it: %s",
                                                  object.name, FirstLine(status));
      wanted["is_valid"] = false;
      status = InTargetTransaction(target, [&] {
        RETURN_IF_ERROR(add());
        return state::AddSteps(
            target, slot,
            {{.stage = state::Stage::kForeignKeys, .object = object.name, .problem = problem}});
      });
      LOG_IF(WARNING, status.ok()) << problem;
    }
    RETURN_IF_ERROR(Annotate(status, "could not add a foreign key on the target"));
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::ddl
