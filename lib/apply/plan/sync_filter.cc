#include "lib/apply/plan/sync_filter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::apply {

SyncFilter::SyncFilter(const state::Tables& tables, Lsn listed, std::set<Oid> ignored)
    : ignored_(std::move(ignored)), listed_(listed) {
  for (const auto& [oid, table] : tables) {
    by_oid_[oid] = table.snapshot;
    by_name_[table.name] = std::max(by_name_[table.name], table.snapshot);
    by_target_[table.target_oid] = {oid, table.name};
    if (table.created) created_.insert(oid);
    newest_snapshot_ = std::max(newest_snapshot_, table.snapshot);
  }
}

absl::Status SyncFilter::ForEach(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                                 cdc::Changes::Visitor visit) const {
  const cdc::Table* last_table = nullptr;
  bool is_lacking = false;
  return changes.ForEach([&](const cdc::Change& change) {
    if (change.table != nullptr) {
      if (std::exchange(last_table, change.table) != change.table) {
        ASSIGN_OR_RETURN(is_lacking, TargetLacks(*change.table, commit_lsn));
      }
      return is_lacking ? visit(change) : absl::OkStatus();
    }
    std::vector<const cdc::Table*> tables;
    for (const cdc::Table* table : change.truncated) {
      ASSIGN_OR_RETURN(const bool lacks, TargetLacks(*table, commit_lsn));
      if (lacks) tables.push_back(table);
    }
    cdc::Change truncation = change;
    truncation.truncated = tables;
    return tables.empty() ? absl::OkStatus() : visit(truncation);
  });
}

absl::Status SyncFilter::CheckDestination(const cdc::Table& table, const TablePlan& plan) const {
  if (created_.contains(table.oid) && plan.source_has_replica_triggers &&
      plan.target.has_replica_triggers) {
    return Refusal(
        absl::StrFormat("table %s has a trigger or rule that is ENABLE ALWAYS or REPLICA on both "
                        "ends, and would "
                        "fire a second time",
                        plan.target.name.ToString()),
        absl::StrFormat(
            "Make the target's an ordinary one until the cutover, with ALTER TABLE ... ENABLE "
            "TRIGGER or RULE. Or, if it is meant to fire, run there: UPDATE pgbarge.tables SET "
            "created = false WHERE table_oid = %d;",
            table.oid));
  }
  const auto occupant = by_target_.find(plan.target.oid);
  if (occupant == by_target_.end() || occupant->second.first == table.oid ||
      !by_oid_.contains(table.oid)) {
    return absl::OkStatus();
  }
  return Refusal(
      absl::StrFormat("tables were renamed, and %s is not the same table on both ends: the "
                      "target's has the rows of what was once %s",
                      NameOf(table).ToString(), occupant->second.second.ToString()),
      absl::StrFormat(
          "Give the target's tables the names that the source's had at this change. Or, "
          "if it does have the right rows, run there: UPDATE pgbarge.tables SET "
          "target_table = NULL WHERE table_oid = %d;",
          occupant->second.first));
}

absl::StatusOr<bool> SyncFilter::TargetLacks(const cdc::Table& table,
                                             std::optional<Lsn> commit_lsn) const {
  if (ignored_.contains(table.oid)) return false;

  if (const auto known = by_oid_.find(table.oid); known != by_oid_.end()) {
    return !commit_lsn || *commit_lsn >= known->second;
  }
  // The source may itself be a target. Its record of that must not overwrite ours.
  if (table.schema == catalog::kStateSchema) return false;
  const catalog::TableName name = NameOf(table);
  if (!commit_lsn)
    return NeedsRetry(Retry::kInCommitOrder, "table " + name.ToString() + " may be new");
  if (*commit_lsn >= listed_) {
    return Outdated("table " + name.ToString() + " is new in the publication");
  }
  // It has been dropped since. The copy of a table that has taken its name replaces its rows.
  const auto successor = by_name_.find(name);
  return successor == by_name_.end() || *commit_lsn >= successor->second;
}

}  // namespace pgbarge::apply
