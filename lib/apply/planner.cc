#include "lib/apply/planner.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

using Kind = proto::Value::Kind;

absl::Status Incomplete(const TablePlan& plan, absl::string_view what) {
  return Refusal(absl::StrFormat("the source sent a change to table %s without %s",
                                 plan.target.name.ToString(), what),
                 "Give the table and its partitions the same replica identity on the source: FULL, "
                 "if the publication filters its rows. Then copy the data afresh, and start over "
                 "with a new slot.");
}

// Only an update's new row may leave values out, and then not the key, unless an old row has it.
absl::Status CheckValues(const cdc::Change& change, const TablePlan& plan) {
  const bool is_insert = change.kind == cdc::Change::Kind::kInsert;
  const bool has_old_row = change.old_kind != proto::OldRow::kAbsent;
  // These occur where a partition's identity differs from that of the root it is published by.
  if (!is_insert && !plan.key_is_unique &&
      (change.table->identity == proto::ReplicaIdentity::kFull ? !has_old_row : plan.key.empty())) {
    return Incomplete(plan, "the values that identify the row");
  }
  const Kind wrong_format = plan.binary ? Kind::kText : Kind::kBinary;
  const auto check = [&](const proto::Tuple& row, bool holds_key) {
    auto column = change.table->columns.begin();
    for (const proto::Value value : row) {
      if (value.kind == wrong_format) {
        return NeedsText(absl::StrFormat("column \"%s\" of table %s arrived in another format",
                                         column->name, plan.target.name.ToString()));
      }
      if (value.kind == Kind::kUnchangedToast && (is_insert || (holds_key && column->is_key))) {
        return Incomplete(plan, absl::StrFormat("the value of column \"%s\"", column->name));
      }
      ++column;
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(check(change.old_row, /*holds_key=*/true));
  return check(change.new_row, /*holds_key=*/!has_old_row);
}

}  // namespace

absl::StatusOr<Operation> Planner::Prepare(const cdc::Change& change, Lsn commit_lsn) {
  Operation operation = {.kind = change.kind,
                         .has_old_row = change.old_kind != proto::OldRow::kAbsent,
                         .old_row = change.old_row,
                         .new_row = change.new_row,
                         .commit_lsn = commit_lsn};
  if (change.kind == cdc::Change::Kind::kTruncate) {
    ASSIGN_OR_RETURN(operation.sql, TruncateSql(change));
  } else {
    ASSIGN_OR_RETURN(operation.plan, PlanOf(*change.table));
    RETURN_IF_ERROR(CheckValues(change, *operation.plan));
  }
  return operation;
}

bool Planner::RunsReplicaActions(const cdc::Change& change) const {
  const auto has_actions = [&](const cdc::Table* table) {
    const auto plan = plans_.find(table);
    return plan != plans_.end() && plan->second->target.has_replica_actions;
  };
  return has_actions(change.table) || absl::c_any_of(change.truncated, has_actions);
}

void Planner::Forget() {
  plans_.clear();
  truncate_statements_.clear();
}

absl::StatusOr<const TablePlan*> Planner::PlanOf(const cdc::Table& table) {
  std::unique_ptr<TablePlan>& known = plans_[&table];
  if (known == nullptr) {
    ASSIGN_OR_RETURN(auto plans, PlanTables(source_, target_, {&table, 1}, binary_));
    ASSIGN_OR_RETURN(TablePlan plan, std::move(plans[0]));
    known = std::make_unique<TablePlan>(std::move(plan));
  }
  return known.get();
}

// Never CASCADE: the stream lists the published tables that it reached, and others are not ours.
absl::StatusOr<const std::string*> Planner::TruncateSql(const cdc::Change& change) {
  std::vector<std::string> tables;
  std::vector<Oid> leaves;
  for (const cdc::Table* table : change.truncated) {
    if (table->schema == catalog::kStateSchema) continue;
    ASSIGN_OR_RETURN(const TablePlan* plan, PlanOf(*table));
    tables.push_back(plan->target.OnlySql());
    absl::c_copy(plan->target.leaves, std::back_inserter(leaves));
  }
  // The stream lists only partitions, but a foreign key demands that their parent be named too.
  ASSIGN_OR_RETURN(const auto parents, catalog::FindReferencingParents(target_, leaves));
  for (const catalog::TableName& parent : parents) tables.push_back(parent.Quoted());
  return &*truncate_statements_
               .insert(absl::StrCat("TRUNCATE ", absl::StrJoin(tables, ", "),
                                    change.restart_identity ? " RESTART IDENTITY" : ""))
               .first;
}

}  // namespace pgbarge::apply
