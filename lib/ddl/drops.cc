#include "lib/ddl/drops.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/descriptions.h"
#include "lib/state/steps.h"
#include "lib/state/tables.h"

namespace pgbarge::ddl {
namespace {

absl::Status CheckTakesNothingElse(const Json& have, const std::set<std::string>& dropped,
                                   TargetSchema& schema, const std::string& slot) {
  ASSIGN_OR_RETURN(const std::vector<Dependent> dependents,
                   schema.ListDependents(AddressOf(have), /*with_columns=*/false));
  std::vector<Oid> tables;
  for (const Dependent& dependent : dependents) {
    if (dependent.address.catalog == catalog::kPgClass) tables.push_back(dependent.address.oid);
    if (!dependent.is_separate || dropped.contains(dependent.name)) continue;
    return Refusal(
        absl::StrFormat("dropping %s would also drop %s, which the source has not dropped",
                        FullName(have), dependent.name),
        "Drop or change that on the target, and run again.");
  }
  ASSIGN_OR_RETURN(const std::string other,
                   state::FindOtherFeeder(schema.connection(), slot, tables));
  if (other.empty()) return absl::OkStatus();
  return Refusal(
      absl::StrFormat("dropping %s would also drop what slot \"%s\" has replicated there",
                      FullName(have), other),
      "If that is meant, drop it on the target yourself, and run again.");
}

}  // namespace

absl::Status ApplyDrops(const capture::Record& record, TargetSchema& schema, Baseline& baseline,
                        bool skips) {
  std::vector<state::ObjectAddress> addresses =
      Collect(record.dropped, [](const capture::Dropped& object) {
        return state::ObjectAddress{object.catalog, object.oid, object.sub};
      });
  const std::vector<std::string> names = Collect(record.dropped, &capture::Dropped::name);
  RETURN_IF_ERROR(baseline.Load(addresses, names));

  // REINDEX CONCURRENTLY gives an index another OID, so the name counts too. The sequence of a
  // table that is not selected is carried, and is not dropped with it here.
  std::vector<const Json*> objects;
  for (size_t i = 0; i < names.size(); ++i) {
    const Json& stored =
        baseline.At(addresses[i]).is_null() ? baseline.Named(names[i]) : baseline.At(addresses[i]);
    if (stored.is_null()) continue;
    addresses[i] = AddressOf(stored);
    if (!skips && !IsSet(stored, kLeftOut) && !IsSet(stored, "is_of_identity") &&
        (record.dropped[i].is_named || IsKind(stored, {"sequence"}))) {
      objects.push_back(&stored);
    }
  }
  absl::c_stable_sort(objects, [](const Json* a, const Json* b) {
    return std::pair(IsKind(*a, {"sequence"}), OidOf(*a, "depth")) <
           std::pair(IsKind(*b, {"sequence"}), OidOf(*b, "depth"));
  });
  RETURN_IF_ERROR(baseline.Load(
      Collect(objects,
              [](const Json* object) {
                return state::ObjectAddress{catalog::kPgClass, OidOf(*object, "table")};
              }),
      {}));

  const std::set<std::string> dropped(names.begin(), names.end());
  std::multiset<std::string> part_names;
  for (const Json* object : objects)
    part_names.insert(TextOf(*object, "type") + TextOf(*object, "name"));
  for (const Json* object : objects) {
    ASSIGN_OR_RETURN(const Json have, schema.Find(*object));
    if (have.is_null()) continue;
    RETURN_IF_ERROR(CheckTakesNothingElse(have, dropped, schema, baseline.slot()));
    // The source lists a column or constraint once for each table that has lost it.
    const bool only = TextOf(have, "relkind") != "p" && !IsSet(have, "is_partitioned") &&
                      part_names.count(TextOf(have, "type") + TextOf(have, "name")) == 1;
    const bool is_adopted =
        IsSet(*object, kAdopted) ||
        IsSet(baseline.At({catalog::kPgClass, OidOf(*object, "table")}), kAdopted);
    RETURN_IF_ERROR(
        schema.Run({DropSql(have, only)}, have, {TextOf(*object, "owner"), is_adopted}));
  }
  RETURN_IF_ERROR(state::DeleteCutoverSteps(schema.connection(), baseline.slot(), names));
  return state::DeleteObjects(schema.connection(), baseline.slot(), addresses);
}

}  // namespace pgbarge::ddl
