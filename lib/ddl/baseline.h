// The descriptions that the target has stored of the source's objects (state/objects.h).
#ifndef PGBARGE_LIB_DDL_BASELINE_H_
#define PGBARGE_LIB_DDL_BASELINE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "lib/ddl/target_schema.h"

namespace pgbarge::ddl {

// The stored descriptions that one record needs.
class Baseline {
 public:
  Baseline(TargetSchema& schema, std::string slot) : schema_(schema), slot_(std::move(slot)) {}

  // Reads the objects that have one of `addresses` or `names`, for the two functions below.
  absl::Status Load(const std::vector<state::ObjectAddress>& addresses,
                    const std::vector<std::string>& names);

  // Each returns null if no such object is stored.
  const Json& At(const state::ObjectAddress& address) const;
  const Json& Named(const std::string& name) const;
  bool IsOwed(const Json& stored) const { return owed_.contains(AddressOf(stored)); }

  // Calls `rename`, which gives `object` of the target another name, or one of its labels. The
  // stored descriptions that mention the old one then get the new one, as they do on the source
  // without a record.
  absl::Status FollowRename(const Json& object, absl::FunctionRef<absl::Status()> rename);

  // Leaves it to the cutover to make the trigger or rule on the target, which is an ordinary one,
  // fire as the source's `description` says. Replaces what was planned under `former_name`.
  absl::Status PlanForCutover(const Json& description, const std::string& former_name);

  const std::string& slot() const { return slot_; }

 private:
  TargetSchema& schema_;
  std::string slot_;
  std::map<state::ObjectAddress, Json> objects_;
  std::map<std::string, state::ObjectAddress> addresses_;
  std::set<state::ObjectAddress> owed_;
};

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_BASELINE_H_
