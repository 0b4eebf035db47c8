#include "lib/ddl/drops.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/descriptions.h"
#include "lib/catalog/tables.h"
#include "lib/pg/quote.h"
#include "lib/state/steps.h"
#include "lib/state/tables.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::ddl {
namespace {

absl::Status WouldAlsoDrop(const Json& have, const std::string& name) {
  return Refusal(absl::StrFormat("dropping %s would also drop %s, which the source has not dropped",
                                 FullName(have), name),
                 "Drop or change that on the target, and run again.");
}

// The target's `tables` are about to be dropped. Refuses if they hold what the source never had, or
// has deleted.
absl::Status CheckTablesMayGo(const Json& have, const std::vector<Oid>& tables,
                              const DropContext& context) {
  if (tables.empty()) return absl::OkStatus();
  pg::Connection& target = context.schema.connection();
  ASSIGN_OR_RETURN(const std::string other,
                   state::FindOtherFeeder(target, context.baseline.slot(), tables));
  if (!other.empty() || !context.has_all_actions) {
    return Refusal(
        absl::StrFormat("dropping %s would also drop %s", FullName(have),
                        other.empty()
                            ? "the rows that the publication's options have kept on the target"
                            : "what slot \"" + other + "\" has replicated there"),
        "If that is meant, drop it on the target yourself, and run again.");
  }
  ASSIGN_OR_RETURN(const pg::Result columns, target.Query(R"(
      SELECT type || ' ' || identity FROM pg_attribute, pg_identify_object(1259, attrelid, attnum)
      WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = '')",
                                                          {pg::ArrayLiteral(tables)}));
  const std::set<std::string> names = columns.Texts();
  Baseline stored(context.schema, context.baseline.slot());
  RETURN_IF_ERROR(stored.Load({}, {names.begin(), names.end()}));
  for (const std::string& name : names) {
    if (stored.Named(name).is_null()) return WouldAlsoDrop(have, name);
  }
  return absl::OkStatus();
}

absl::Status CheckTakesNothingElse(const Json& have, const std::set<std::string>& dropped,
                                   const DropContext& context) {
  ASSIGN_OR_RETURN(const std::vector<Dependent> dependents,
                   context.schema.ListDependents(AddressOf(have), /*with_columns=*/false));
  std::vector<Oid> tables;
  for (const Dependent& dependent : dependents) {
    const bool is_table = dependent.address.catalog == catalog::kPgClass &&
                          dependent.address.sub == 0 && absl::StartsWith(dependent.name, "table ");
    if (is_table) tables.push_back(dependent.address.oid);
    if ((dependent.is_separate || is_table) && !dropped.contains(dependent.name)) {
      return WouldAlsoDrop(have, dependent.name);
    }
  }
  return CheckTablesMayGo(have, tables, context);
}

// Deletes this source's rows from the target of a source table that is dropped.
absl::Status DeleteOwnRows(const capture::Dropped& dropped, const DropContext& context) {
  const auto known = context.known.find(dropped.oid);
  if (dropped.type != "table" || known == context.known.end()) return absl::OkStatus();
  const std::string own_rows = context.mapping.OwnRowsSql(known->second.name);
  if (own_rows.empty() || !context.has_all_actions) return absl::OkStatus();
  pg::Connection& target = context.schema.connection();
  ASSIGN_OR_RETURN(
      const auto tables,
      catalog::DescribeTables(target, {context.mapping.TargetTable(known->second.name)}));
  if (tables.empty()) return absl::OkStatus();
  const catalog::Table& table = tables.begin()->second;
  return target.Run(
      tablesync::WithTableRights(table, "DELETE FROM " + table.OnlySql() + " WHERE " + own_rows));
}

// Returns whether the object stays for another source. A column that does takes this source's
// NULLs.
absl::StatusOr<bool> KeepForOthers(const Json& have, const DropContext& context) {
  if (!context.mapping.has_shares()) return false;
  const bool holds_values = IsKind(have, {"table", "column"});
  ASSIGN_OR_RETURN(const bool is_needed,
                   state::IsNeededByOthers(context.schema.connection(), context.baseline.slot(),
                                           FullName(have), holds_values ? OidOf(have, "oid") : 0));
  if (!is_needed || !IsKind(have, {"column"}) || !IsSet(have, "not_null")) return is_needed;
  RETURN_IF_ERROR(context.schema.Run(
      {absl::StrCat(AlterParentSql(have), " ALTER ", QuotedName(have), " DROP NOT NULL"),
       Statement::Kind::kRunsCode},
      have, {TextOf(have, "owner")}));
  return true;
}

// `part_names` has the type and name of each object that the source has dropped with this one.
absl::Status DropObject(const Json& object, const std::set<std::string>& dropped,
                        const std::multiset<std::string>& part_names, const DropContext& context) {
  ASSIGN_OR_RETURN(const Json have, context.schema.Find(object));
  const bool is_of_own_table =
      have.contains("owned_by") && object.contains("owning_table") && !object.contains("owned_by");
  if (have.is_null() || is_of_own_table) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool stays, KeepForOthers(have, context));
  if (stays) return absl::OkStatus();
  RETURN_IF_ERROR(CheckTakesNothingElse(have, dropped, context));
  // The source lists a column or constraint once for each table that has lost it.
  const bool only = TextOf(have, "relkind") != "p" && !IsSet(have, "is_partitioned") &&
                    part_names.count(TextOf(have, "type") + TextOf(have, "name")) == 1;
  const bool is_adopted =
      IsSet(object, kAdopted) ||
      IsSet(context.baseline.At({catalog::kPgClass, OidOf(object, "table")}), kAdopted);
  return context.schema.Run({DropSql(have, only), Statement::Kind::kRunsCode}, have,
                            {TextOf(is_adopted ? object : have, "owner"), is_adopted});
}

// No record describes a column whose default has gone by CASCADE.
absl::Status ForgetDefaults(const std::vector<std::string>& dropped, const DropContext& context) {
  std::vector<std::string> columns;
  for (absl::string_view name : dropped) {
    if (!absl::ConsumePrefix(&name, "default value for ")) continue;
    for (const char* type : {"table column ", "view column "})
      columns.push_back(absl::StrCat(type, name));
  }
  if (columns.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(context.baseline.Load({}, columns));
  std::vector<state::StoredObject> changed;
  for (const std::string& name : columns) {
    Json column = context.baseline.Named(name);
    if (!column.is_null() && column.erase("default") > 0) changed.push_back(ToStored(column));
  }
  return state::SaveObjects(context.schema.connection(), context.baseline.slot(), changed);
}

}  // namespace

absl::Status ApplyDrops(const capture::Record& record, const DropContext& context, bool skips) {
  TargetSchema& schema = context.schema;
  Baseline& baseline = context.baseline;
  std::vector<state::ObjectAddress> addresses =
      Collect(record.dropped, [](const capture::Dropped& object) {
        return state::ObjectAddress{object.catalog, object.oid, object.sub};
      });
  const std::vector<std::string> names = Collect(record.dropped, &capture::Dropped::name);
  RETURN_IF_ERROR(baseline.Load(addresses, names));

  // REINDEX CONCURRENTLY gives an index another OID, so the name counts too. The sequence of a
  // table that is not selected is carried, and is not dropped with it here.
  std::vector<const Json*> objects;
  std::set<std::string> dropped(names.begin(), names.end());
  for (size_t i = 0; i < names.size(); ++i) {
    const Json& stored =
        baseline.At(addresses[i]).is_null() ? baseline.Named(names[i]) : baseline.At(addresses[i]);
    if (stored.is_null()) continue;
    addresses[i] = AddressOf(stored);
    dropped.insert(FullName(stored));
    if (IsSet(stored, kLeftOut)) dropped.erase(names[i]);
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

  std::multiset<std::string> part_names;
  for (const Json* object : objects)
    part_names.insert(TextOf(*object, "type") + TextOf(*object, "name"));
  for (const capture::Dropped& object : record.dropped) {
    RETURN_IF_ERROR(skips ? absl::OkStatus() : DeleteOwnRows(object, context));
  }
  for (const Json* object : objects) {
    RETURN_IF_ERROR(DropObject(*object, dropped, part_names, context));
  }
  if (!skips) {
    RETURN_IF_ERROR(ForgetDefaults(names, context));
  }
  RETURN_IF_ERROR(state::DeleteCutoverSteps(schema.connection(), baseline.slot(), names));
  return state::DeleteObjects(schema.connection(), baseline.slot(), addresses);
}

}  // namespace pgbarge::ddl
