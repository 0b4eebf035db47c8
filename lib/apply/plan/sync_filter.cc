#include "lib/apply/plan/sync_filter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::apply {

SyncFilter::SyncFilter(const state::Tables& tables, Lsn listed, std::set<Oid> ignored,
                       Oid capture_table)
    : ignored_(std::move(ignored)), capture_table_(capture_table), listed_(listed) {
  for (const auto& [oid, table] : tables) Set(oid, table);
}

const state::TableRecord* SyncFilter::Find(Oid table) const {
  const auto found = tables_.find(table);
  return found == tables_.end() ? nullptr : &found->second;
}

void SyncFilter::Set(Oid table, const std::optional<state::TableRecord>& record) {
  if (const auto former = tables_.extract(table)) by_target_.erase(former.mapped().target_oid);
  if (!record) return;
  tables_[table] = *record;
  by_name_[record->name] = std::max(by_name_[record->name], record->snapshot);
  by_target_[record->target_oid] = {table, record->name};
  newest_snapshot_ = std::max(newest_snapshot_, record->snapshot);
}

absl::Status SyncFilter::ForEach(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                                 cdc::Changes::Visitor visit) const {
  const cdc::Table* last_table = nullptr;
  bool is_lacking = false;
  return changes.ForEach([&](const cdc::Change& change) {
    if (IsRecord(change)) {
      last_table = nullptr;
      return change.kind == cdc::Change::Kind::kInsert ? visit(change) : absl::OkStatus();
    }
    if (change.table != nullptr) {
      if (std::exchange(last_table, change.table) != change.table) {
        ASSIGN_OR_RETURN(is_lacking, TargetLacks(*change.table, commit_lsn, false));
      }
      return is_lacking ? visit(change) : absl::OkStatus();
    }
    std::vector<const cdc::Table*> tables;
    for (const cdc::Table* table : change.truncated) {
      ASSIGN_OR_RETURN(const bool lacks, TargetLacks(*table, commit_lsn, true));
      if (lacks) tables.push_back(table);
    }
    cdc::Change truncation = change;
    truncation.truncated = tables;
    return tables.empty() ? absl::OkStatus() : visit(truncation);
  });
}

absl::Status SyncFilter::CheckDestination(const cdc::Table& table, const TablePlan& plan) const {
  const state::TableRecord* known = Find(table.oid);
  if (known != nullptr && known->created && plan.source_has_replica_triggers &&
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
  if (occupant == by_target_.end() || occupant->second.first == table.oid || known == nullptr) {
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

absl::StatusOr<bool> SyncFilter::TargetLacks(const cdc::Table& table, std::optional<Lsn> commit_lsn,
                                             bool is_truncated) const {
  if (ignored_.contains(table.oid)) return false;

  if (const state::TableRecord* known = Find(table.oid)) {
    // A foreign key may forbid truncating the other tables without this one.
    if (known->pending) return is_truncated;
    return !commit_lsn || *commit_lsn >= known->snapshot;
  }
  // The source may itself be a target. Its record of that must not overwrite ours.
  if (is_captured() || table.schema == catalog::kStateSchema ||
      table.schema == catalog::kCaptureSchema)
    return false;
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
