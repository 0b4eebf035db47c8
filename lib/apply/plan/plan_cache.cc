#include "lib/apply/plan/plan_cache.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/source/slots.h"

namespace pgbarge::apply {
namespace {

using ValueKind = proto::Value::Kind;

absl::Status Incomplete(const TablePlan& plan, absl::string_view what) {
  return Refusal(
      absl::StrFormat("the source sent a change to table %s without %s",
                      plan.target.name.ToString(), what),
      absl::StrCat(
          "Give the table and its partitions the same replica identity on the source: FULL, "
          "if the publication filters its rows. ",
          source::kStartOver));
}

// Only an update's new row may leave values out, and then not the key, unless an old row has it.
absl::Status CheckValues(const Operation& change) {
  const TablePlan& plan = *change.plan;
  const bool is_insert = change.kind == Operation::Kind::kInsert;
  // These occur where a partition's identity differs from that of the root it is published by.
  if (!is_insert && (plan.matches_whole_rows ? !change.has_old_row : plan.key.empty())) {
    return Incomplete(plan, "the values that identify the row");
  }
  const ValueKind wrong_format = plan.binary ? ValueKind::kText : ValueKind::kBinary;
  const auto check = [&](const proto::Tuple& row, bool holds_key) {
    auto column = change.table->columns.begin();
    for (const proto::Value value : row) {
      if (value.kind == wrong_format) {
        return NeedsRetry(Retry::kInText,
                          absl::StrFormat("column \"%s\" of table %s arrived in another format",
                                          column->name, plan.target.name.ToString()));
      }
      if (value.kind == ValueKind::kUnchangedToast &&
          (is_insert || (holds_key && column->is_key))) {
        return Incomplete(plan, absl::StrFormat("the value of column \"%s\"", column->name));
      }
      ++column;
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(check(change.old_row, /*holds_key=*/true));
  return check(change.new_row, /*holds_key=*/!change.has_old_row);
}

// Never CASCADE: the stream lists the published tables that it reached, and others are not ours.
absl::StatusOr<std::string> TruncateSql(pg::Connection& target,
                                        absl::Span<const TablePlan* const> plans,
                                        bool restart_identity) {
  std::vector<std::string> names;
  std::vector<Oid> leaves;
  for (const TablePlan* plan : plans) {
    names.push_back(plan->target.OnlySql());
    absl::c_copy(plan->target.leaves, std::back_inserter(leaves));
  }
  // The stream lists only partitions, but a foreign key demands that their parent be named too.
  ASSIGN_OR_RETURN(const auto parents, catalog::FindReferencingParents(target, leaves));
  for (const catalog::TableName& parent : parents) names.push_back(parent.Quoted());
  return absl::StrCat("TRUNCATE ", absl::StrJoin(names, ", "),
                      restart_identity ? " RESTART IDENTITY" : "");
}

}  // namespace

const TablePlan* PlanCache::Find(const cdc::Table* table) const {
  const auto found = plans_.find(table);
  return found != plans_.end() && found->second.ok() ? &*found->second : nullptr;
}

absl::Status PlanCache::PlanTablesOf(absl::Span<const Operation> operations) {
  absl::flat_hash_set<const cdc::Table*> tables;
  for (const Operation& operation : operations) {
    if (operation.table != nullptr && operation.plan == nullptr) tables.insert(operation.table);
  }
  return Plan({tables.begin(), tables.end()});
}

absl::Status PlanCache::Prepare(Operation& operation) const {
  if (operation.plan == nullptr) {
    const absl::StatusOr<TablePlan>& plan = plans_.at(operation.table);
    RETURN_IF_ERROR(plan.status());
    operation.plan = &*plan;
  }
  return CheckValues(operation);
}

absl::Status PlanCache::Plan(std::vector<const cdc::Table*> tables) {
  std::erase_if(tables, [&](const cdc::Table* table) { return plans_.contains(table); });
  if (tables.empty()) return absl::OkStatus();
  return source_.Call([&](pg::Connection& source) { return MakePlans(source, tables); });
}

absl::Status PlanCache::MakePlans(pg::Connection& source,
                                  const std::vector<const cdc::Table*>& tables) {
  const auto names = Collect(tables, [](const cdc::Table* table) { return NameOf(*table); });
  const std::vector<catalog::TableName> target_names = policy_.mapping.TargetTables(names);
  std::vector<Oid> sent_types;
  for (const cdc::Table* table : tables) {
    for (const cdc::Column& column : table->columns) sent_types.push_back(column.type_oid);
  }
  // The fingerprints are read first, so that they also reveal DDL during the queries below.
  ASSIGN_OR_RETURN(const auto fingerprints,
                   target_.QueryAll({catalog::FingerprintRequest(target_names)}));
  ASSIGN_OR_RETURN(const catalog::Catalog on_source,
                   catalog::ReadCatalog(source, names, std::move(sent_types)));
  ASSIGN_OR_RETURN(const catalog::Catalog on_target, catalog::ReadCatalog(target_, target_names));
  auto plans = Collect(tables, [&](const cdc::Table* table) {
    return PlanTable(source, *table, on_source, on_target, binary_, policy_.mapping);
  });
  std::vector<Oid> oids;
  for (const absl::StatusOr<TablePlan>& plan : plans) {
    if (plan.ok()) oids.push_back(plan->target.oid);
  }
  ASSIGN_OR_RETURN(const auto constraints, catalog::DescribeConstraints(target_, oids));
  for (size_t i = 0; i < tables.size(); ++i) {
    if (plans[i].ok()) {
      plans[i]->constraints = constraints.at(plans[i]->target.oid);
      plans[i]->fingerprint = pg::Row(fingerprints[0].get(), static_cast<int>(i)).Text(0);
      plans[i]->row_by_row = policy_.row_by_row;
      const absl::Status fits = filter_.CheckDestination(*tables[i], *plans[i]);
      if (!fits.ok()) plans[i] = fits;
    }
    plans_.emplace(tables[i], std::move(plans[i]));
  }
  return absl::OkStatus();
}

pg::Request PlanCache::ValidityRequest(absl::Span<const TablePlan* const> plans) {
  return catalog::FingerprintRequest(
      Collect(plans, [](const TablePlan* plan) { return plan->target.name; }));
}

absl::Status PlanCache::CheckValid(absl::Span<const TablePlan* const> plans,
                                   const pg::Result& result) {
  const std::vector<pg::Row> fingerprints = result.rows();
  for (size_t i = 0; i < plans.size(); ++i) {
    if (fingerprints[i].Text(0) == plans[i]->fingerprint) continue;
    return NeedsRetry(Retry::kWithNewPlans, absl::StrFormat("table %s was altered on the target",
                                                            plans[i]->target.name.ToString()));
  }
  return absl::OkStatus();
}

absl::StatusOr<const Barrier*> PlanCache::Truncation(const cdc::Change& change) {
  const std::vector<const cdc::Table*> tables(change.truncated.begin(), change.truncated.end());
  const std::pair key(tables, change.restart_identity);
  if (truncations_.contains(key)) return &truncations_[key];

  RETURN_IF_ERROR(Plan(tables));
  Barrier barrier;
  bool runs_owners_code = false;
  for (const cdc::Table* table : tables) {
    RETURN_IF_ERROR(plans_.at(table).status());
    const catalog::Table& target = barrier.truncated.emplace_back(Find(table))->target;
    barrier.fires_replica_triggers |= target.has_replica_triggers;
    runs_owners_code |= target.has_replica_triggers && !target.owner.role.empty();
  }
  // Where a trigger must run as its table's owner, the tables of each owner go together.
  std::map<std::string, std::vector<const TablePlan*>> by_owner;
  for (const TablePlan* plan : barrier.truncated) {
    by_owner[runs_owners_code ? plan->target.owner.role : ""].push_back(plan);
  }
  catalog::OwnerSwitch owner;
  std::vector<std::string>& statements = barrier.statements;
  for (const auto& [role, plans] : by_owner) {
    ASSIGN_OR_RETURN(const std::string sql, TruncateSql(target_, plans, change.restart_identity));
    absl::StrAppend(&barrier.description, barrier.description.empty() ? "" : "; ", sql);
    absl::c_move(owner.Enter(role), std::back_inserter(statements));
    statements.push_back(role.empty() ? sql : owner.Call(sql));
  }
  absl::c_move(owner.Leave(), std::back_inserter(statements));
  return &(truncations_[key] = std::move(barrier));
}

void PlanCache::Forget() {
  plans_.clear();
  truncations_.clear();
}

}  // namespace pgbarge::apply
