#include "lib/apply/plan/plan_cache.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/quote.h"
#include "lib/source/slots.h"
#include "lib/state/fail.h"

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
// A row of a shared table must be this source's, both before the change and after it.
absl::Status CheckShares(const Operation& change) {
  for (const auto& [position, bytes] : change.plan->own_values) {
    const cdc::Column& column = change.table->columns[position];
    for (const proto::Tuple* row : {&change.new_row, &change.old_row}) {
      if (position >= row->size() || (row == &change.old_row && !column.is_key)) continue;
      const proto::Value value = *std::next(row->begin(), static_cast<ptrdiff_t>(position));
      if (value.kind == ValueKind::kUnchangedToast || (value.has_bytes() && value.bytes == bytes))
        continue;
      return Refusal(
          absl::StrFormat("the source has written a row for table %s whose column \"%s\" is not as "
                          "--shared-by says",
                          change.plan->target.name.ToString(), column.name),
          "Give the source a --where with that value and --reselect, or skip the transaction.");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckValues(const Operation& change) {
  const TablePlan& plan = *change.plan;
  const bool is_insert = change.kind == Operation::Kind::kInsert;
  // These occur where a partition's identity differs from that of the root it is published by.
  if (!is_insert && (plan.matches_whole_rows ? !change.has_old_row : plan.key.empty())) {
    return Incomplete(plan, "the values that identify the row");
  }
  const auto check = [&](const proto::Tuple& row, bool holds_key) {
    auto column = change.table->columns.begin();
    auto is_text = plan.is_text.begin();
    for (const proto::Value value : row) {
      if (value.kind == (*is_text++ ? ValueKind::kBinary : ValueKind::kText)) {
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
  RETURN_IF_ERROR(CheckShares(change));
  RETURN_IF_ERROR(check(change.old_row, /*holds_key=*/true));
  return check(change.new_row, /*holds_key=*/!change.has_old_row);
}

// Returns the statement that fails if another replication has rows in one of the tables.
std::string NoOtherFeederSql(const std::string& slot, const TablePlan& plan) {
  std::vector<Oid> tables = plan.target.leaves;
  tables.push_back(plan.target.oid);
  return absl::StrFormat(
      "SELECT %s FROM (%s) other WHERE slot IS NOT NULL",
      state::FailSql(state::kRowsOfOthers,
                     absl::StrFormat("pg_catalog.format('slot \"%%s\" replicates into table %%s "
                                     "too, and would lose its rows', slot, %s)",
                                     pg::QuoteLiteral(plan.target.name.ToString()))),
      state::OtherFeederSql(slot, tables));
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
  RETURN_IF_ERROR(free_target_());
  RETURN_IF_ERROR(source_.Call([&](pg::Connection& source) { return MakePlans(source, tables); }));
  pg::ReturnMemoryOfTasks();
  return absl::OkStatus();
}

// With capture, a table has the name that its last record gave it: PostgreSQL 14 sends no new
// Relation message when a schema is renamed. If the target has no table of that name, the rows go
// on into the one that has had them so far. Returns the destinations' fingerprints.
absl::StatusOr<pg::Result> PlanCache::FindDestinations(const std::vector<const cdc::Table*>& tables,
                                                       std::vector<Destination>& destinations) {
  std::vector<Oid> oids;
  for (const cdc::Table* table : tables) {
    const state::TableRecord* known = filter_.Find(table->oid);
    const bool is_followed = filter_.is_captured() && known != nullptr;
    destinations.push_back(
        {policy_.mapping.TargetTable(is_followed ? known->name : NameOf(*table)), known});
    oids.push_back(is_followed ? known->target_oid : 0);
  }
  const auto fingerprints = [&] {
    return catalog::FingerprintRequest(Collect(destinations, &Destination::name));
  };
  ASSIGN_OR_RETURN(std::vector<pg::Result> results, target_.QueryAll({fingerprints(),
                                                                      {R"(
      SELECT ordinality - 1, nspname, relname FROM unnest($1::oid[]) WITH ORDINALITY wanted (oid)
      JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace)",
                                                                       {pg::ArrayLiteral(oids)}}}));
  bool has_moved = false;
  for (const pg::Row row : results[1].rows()) {
    if (!pg::Row(results[0].get(), static_cast<int>(row.Int(0))).IsNull(0)) continue;
    destinations[row.Int(0)].name = {row.Text(1), row.Text(2)};
    has_moved = true;
  }
  if (has_moved) {
    ASSIGN_OR_RETURN(results, target_.QueryAll({fingerprints()}));
  }
  return std::move(results[0]);
}

absl::Status PlanCache::MakePlans(pg::Connection& source,
                                  const std::vector<const cdc::Table*>& tables) {
  std::vector<Oid> sent_types;
  for (const cdc::Table* table : tables) {
    for (const cdc::Column& column : table->columns) sent_types.push_back(column.type_oid);
  }
  const auto names = Collect(tables, [](const cdc::Table* table) { return NameOf(*table); });
  std::vector<Destination> destinations;
  pg::Result fingerprints;
  catalog::Catalog on_source;
  catalog::Catalog on_target;
  const auto read_target = [&] {
    // The fingerprints are read first, so that they also reveal DDL during the later queries.
    ASSIGN_OR_RETURN(fingerprints, FindDestinations(tables, destinations));
    return Store(catalog::ReadCatalog(target_, Collect(destinations, &Destination::name)),
                 on_target);
  };
  RETURN_IF_ERROR(pg::Overlap(
      {&source, &target_},
      {[&] { return Store(catalog::ReadCatalog(source, names, sent_types), on_source); },
       read_target}));

  std::vector<absl::StatusOr<TablePlan>> plans;
  for (size_t i = 0; i < tables.size(); ++i) {
    const auto plan = [&] {
      return PlanTable(source, *tables[i], on_source, on_target, destinations[i], binary_,
                       policy_.mapping);
    };
    plans.push_back(plan());
    if (plans[i].ok() || !filter_.is_captured()) continue;
    // The source's catalog says nothing about this change if it is ahead of the records.
    ASSIGN_OR_RETURN(auto signatures, catalog::ReadSignatures(source, {tables[i]->oid}));
    if (catalog::HasChangedShape(destinations[i].known->storage, signatures[tables[i]->oid])) {
      on_source.tables.erase(names[i]);
      plans[i] = plan();
    }
  }
  std::vector<Oid> oids;
  for (const absl::StatusOr<TablePlan>& plan : plans) {
    if (plan.ok()) oids.push_back(plan->target.oid);
  }
  ASSIGN_OR_RETURN(const auto constraints, catalog::DescribeConstraints(target_, oids));
  for (size_t i = 0; i < tables.size(); ++i) {
    if (plans[i].ok()) {
      SetConstraints(constraints.at(plans[i]->target.oid), *plans[i]);
      plans[i]->fingerprint = pg::Row(fingerprints.get(), static_cast<int>(i)).Text(0);
      plans[i]->row_by_row = policy_.row_by_row;
      const absl::Status fits = filter_.CheckDestination(*tables[i], *plans[i]);
      if (!fits.ok()) plans[i] = fits;
    }
    plans_.emplace(tables[i], std::move(plans[i]));
  }
  return absl::OkStatus();
}

std::vector<pg::Request> PlanCache::ValidityChecks(absl::Span<const TablePlan* const> plans) {
  if (plans.empty()) return {};
  pg::Request request = catalog::FingerprintRequest(
      Collect(plans, [](const TablePlan* plan) { return plan->target.name; }));
  request.sql = absl::StrFormat(
      R"(
      SELECT %s FROM ROWS FROM (unnest(ARRAY(%s)), unnest($3::text[]), unnest($1), unnest($2))
          tables (now, planned, schema, name)
      WHERE now IS DISTINCT FROM planned)",
      state::FailSql(state::kTableAltered,
                     R"(format('table "%s.%s" was altered on the target', schema, name))"),
      request.sql);
  request.parameters.push_back(pg::ArrayLiteral(Collect(plans, &TablePlan::fingerprint)));
  request.name = "pgbarge_check_plans";
  return {std::move(request)};
}

std::vector<pg::Request> PlanCache::LockedChecks(std::vector<const TablePlan*> plans, bool all) {
  std::erase_if(plans,
                [&](const TablePlan* plan) { return !all && plan->target.owner.role.empty(); });
  if (plans.empty()) return {};
  const auto names = Collect(plans, [](const TablePlan* plan) { return plan->target.OnlySql(); });
  return {{absl::StrCat("LOCK ", absl::StrJoin(names, ", "), " IN ROW EXCLUSIVE MODE")},
          ValidityChecks(plans).front()};
}

absl::StatusOr<const Barrier*> PlanCache::Truncation(const cdc::Change& change) {
  const std::vector<const cdc::Table*> tables(change.truncated.begin(), change.truncated.end());
  const std::pair key(tables, change.restart_identity);
  if (truncations_.contains(key)) return &truncations_[key];

  RETURN_IF_ERROR(free_target_());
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
    if (!plan->own_rows.empty()) continue;
    by_owner[runs_owners_code ? plan->target.owner.role : ""].push_back(plan);
    barrier.statements.push_back(NoOtherFeederSql(policy_.slot, *plan));
  }
  catalog::OwnerSwitch owner;
  std::vector<std::string>& statements = barrier.statements;
  for (const TablePlan* plan : barrier.truncated) {
    if (plan->own_rows.empty()) continue;
    const std::string sql =
        absl::StrCat("DELETE FROM ", plan->target.OnlySql(), " WHERE ", plan->own_rows);
    absl::StrAppend(&barrier.description, barrier.description.empty() ? "" : "; ", sql);
    absl::c_move(plan->runs_as_owner ? owner.Enter(plan->target) : owner.Leave(),
                 std::back_inserter(statements));
    statements.push_back(plan->runs_as_owner ? owner.Call(sql) : sql);
  }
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
