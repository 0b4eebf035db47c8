#include "lib/ddl/baseline.h"

#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/ddl/merge.h"
#include "lib/state/steps.h"

namespace pgbarge::ddl {
namespace {

const Json& NoDescription() {
  static const Json& null = *new Json();
  return null;
}

}  // namespace

absl::Status Baseline::Load(const std::vector<state::ObjectAddress>& addresses,
                            const std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(const std::vector<state::StoredObject> stored,
                   state::FindObjects(schema_.connection(), slot_, addresses, names));
  for (const state::StoredObject& object : stored) {
    ASSIGN_OR_RETURN(objects_[object.address], capture::ParseJson(object.description));
    addresses_[object.name] = object.address;
    if (object.is_owed) owed_.insert(object.address);
  }
  return absl::OkStatus();
}

const Json& Baseline::At(const state::ObjectAddress& address) const {
  const auto found = objects_.find(address);
  return found == objects_.end() ? NoDescription() : found->second;
}

const Json& Baseline::Named(const std::string& name) const {
  const auto found = addresses_.find(name);
  return found == addresses_.end() ? NoDescription() : At(found->second);
}

absl::Status Baseline::FollowRename(const Json& object, absl::FunctionRef<absl::Status()> rename) {
  ASSIGN_OR_RETURN(const std::vector<Dependent> dependents,
                   schema_.ListDependents(AddressOf(object), /*with_columns=*/true));
  const auto addresses = Collect(dependents, &Dependent::address);
  ASSIGN_OR_RETURN(const std::vector<Json> old_prints, schema_.Describe(addresses));
  RETURN_IF_ERROR(rename());
  ASSIGN_OR_RETURN(const std::vector<Json> new_prints, schema_.Describe(addresses));

  Baseline stored(schema_, slot_);
  RETURN_IF_ERROR(stored.Load({}, Collect(dependents, &Dependent::name)));
  std::vector<state::StoredObject> changed;
  for (size_t i = 0; i < addresses.size(); ++i) {
    Json description = stored.Named(FullName(old_prints[i]));
    if (description.is_null() || old_prints[i] == new_prints[i]) continue;
    for (const auto& property : new_prints[i].items()) {
      if (Differs(old_prints[i], new_prints[i], property.key()) &&
          AreAlike(Member(description, property.key()), Member(old_prints[i], property.key()))) {
        description[property.key()] = property.value();
      }
    }
    changed.push_back(ToStored(description, stored.IsOwed(description)));
    if (FiresOnReplica(description) && !FiresOnReplica(new_prints[i])) {
      RETURN_IF_ERROR(PlanForCutover(description, FullName(old_prints[i])));
    }
  }
  return state::SaveObjects(schema_.connection(), slot_, changed);
}

absl::Status Baseline::PlanForCutover(const Json& description, const std::string& former_name) {
  pg::Connection& target = schema_.connection();
  RETURN_IF_ERROR(state::DeleteCutoverSteps(target, slot_, {former_name, FullName(description)}));
  if (!FiresOnReplica(description)) return absl::OkStatus();
  Json ordinary = description;
  ordinary["enabled"] = "O";
  return state::AddSteps(target, slot_,
                         {{.stage = state::Stage::kCutover,
                           .object = FullName(description),
                           .table = OidOf(description, "table"),
                           .sql = SetEnabled(ordinary, description).front().sql + ";"}});
}

}  // namespace pgbarge::ddl
