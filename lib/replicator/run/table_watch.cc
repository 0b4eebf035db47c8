#include "lib/replicator/run/table_watch.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/capture/capture.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/error.h"
#include "lib/replicator/run/placement.h"
#include "lib/source/filters.h"
#include "lib/source/slots.h"

namespace pgbarge::replicator {

bool MayHaveOtherRows(const state::TableRecord& known, const source::SurveyedTable& table,
                      bool is_captured) {
  // Capture sees a table leave the publication, but not a partition's TRUNCATE under its root.
  const bool may_leave_unseen = is_captured ? table.is_partitioned : !table.is_listed;
  return !known.storage.empty() &&
         (catalog::HasChangedShape(known.storage, table.signature) ||
          ((may_leave_unseen ||
            (!table.is_listed && catalog::WasCaptureInterrupted(known.storage, table.signature))) &&
           catalog::MayHaveLeftPublication(known.storage, table.signature)));
}

bool TableWatch::IsDue(Lsn position) {
  if (waiting_ == nullptr) {
    waiting_ = parts_.monitor.survey();
    if (waiting_ == judged_) waiting_ = nullptr;
  }
  if (parts_.replication.is_captured() && parts_.adds_tables) {
    for (const source::UserTable& table : parts_.monitor.TakeNewTables())
      unannounced_.insert(table.oid);
  }
  return (waiting_ != nullptr && position >= waiting_->lsn) ||
         (announces_ && !unannounced_.empty() && MonotonicNow() >= next_announcement_);
}

absl::Status TableWatch::Step(Lsn position) {
  if (!IsDue(position)) return absl::OkStatus();
  if (waiting_ != nullptr && position >= waiting_->lsn) {
    judged_ = std::exchange(waiting_, nullptr);
    RETURN_IF_ERROR(Judge(*judged_));
  }
  return announces_ && MonotonicNow() >= next_announcement_ ? Announce() : absl::OkStatus();
}

bool TableWatch::IsSuspect(Oid oid, const source::TableSurvey& survey) const {
  const bool is_captured = parts_.replication.is_captured();
  const state::TableRecord* known = parts_.filter.Find(oid);
  const auto found = survey.tables.find(oid);
  if (found == survey.tables.end()) {
    return known != nullptr && !is_captured && parts_.replication.ddl != state::Ddl::kOff;
  }
  if (known == nullptr) return parts_.adds_tables;
  // A table that could not be copied has no record of its own.
  if (known->name.name.empty()) return false;
  const source::SurveyedTable& table = found->second;
  if (known->name != table.name) return true;
  if (known->storage == table.signature) return false;
  return known->storage.empty() || catalog::HasMoved(known->storage, table.signature) ||
         (!known->pending && !known->stale &&
          (MayHaveOtherRows(*known, table, is_captured) ||
           (is_captured && !catalog::HasSameCapture(known->storage, table.signature))));
}

absl::Status TableWatch::Judge(const source::TableSurvey& survey) {
  const state::Replication& replication = parts_.replication;
  std::set<Oid> suspects;
  for (const auto& [oid, table] : survey.tables) suspects.insert(oid);
  for (const auto& [oid, table] : parts_.filter.tables()) suspects.insert(oid);
  std::erase_if(suspects, [&](Oid oid) { return !IsSuspect(oid, survey); });
  if (suspects.empty()) return absl::OkStatus();

  // Records from after the survey may have been applied already. Only what has stayed as it was
  // until now is known to have no record. The monitor makes another survey of the rest.
  ASSIGN_OR_RETURN(const auto now,
                   parts_.source.Call(source::SurveyTables, replication.publication_oid));
  std::erase_if(suspects, [&](Oid oid) {
    if (!IsSuspect(oid, *now) || survey.tables.contains(oid) != now->tables.contains(oid))
      return true;
    if (!survey.tables.contains(oid)) return false;
    const source::SurveyedTable& then = survey.tables.at(oid);
    const source::SurveyedTable& table = now->tables.at(oid);
    return replication.is_captured() ? then != table
                                     : then.name != table.name || then.parents != table.parents;
  });
  state::Tables changed;
  for (const Oid oid : suspects) {
    if (const state::TableRecord* known = parts_.filter.Find(oid)) {
      changed[oid] = *known;
    } else if (replication.is_captured()) {
      unannounced_.insert(oid);
    } else {
      return Outdated("table " + now->tables.at(oid).name.ToString() +
                      " is new in the publication");
    }
  }
  ASSIGN_OR_RETURN(const std::set<Oid> misplaced, parts_.source.Call([&](pg::Connection& source) {
    return CheckPlacement(source, parts_.target, replication, parts_.filter.tables(), changed,
                          *now);
  }));

  std::erase_if(changed, [&](const auto& entry) {
    return !now->tables.contains(entry.first) || misplaced.contains(entry.first);
  });
  return Record(changed, *now);
}

// Makes each of the tables stale, or else stores its new signature.
absl::Status TableWatch::Record(state::Tables& changed, const source::TableSurvey& now) {
  const state::Replication& replication = parts_.replication;
  std::set<Oid> interrupted;
  for (auto& [oid, known] : changed) {
    const source::SurveyedTable& table = now.tables.at(oid);
    // Since a rename, its changes may have gone to another table of that name.
    const bool was_renamed = std::exchange(known.name, table.name) != table.name;
    if (!known.pending &&
        (was_renamed || MayHaveOtherRows(known, table, replication.is_captured()))) {
      LOG_IF(WARNING, !known.stale)
          << "table " << table.name.ToString()
          << " is stale: DDL on the source may have changed its rows unseen";
      known.stale = true;
    } else {
      known.storage = table.signature;
    }
    if (known.pending || known.stale) interrupted.insert(oid);
  }
  parts_.sync.Interrupt(interrupted);
  for (const auto& [oid, known] : changed) parts_.filter.Set(oid, known);
  RETURN_IF_ERROR(state::SaveTables(parts_.target, replication.slot, changed));
  // The next session gives a table the column list that it now needs.
  const bool may_need_lists =
      !replication.mapping.rules().filters.columns.empty() && !interrupted.empty();
  return may_need_lists ? Outdated("a table's columns may have changed") : absl::OkStatus();
}

// A migration gets a few seconds to give its new table the key or the column that the filter needs.
absl::Status TableWatch::CheckFilter(std::vector<source::UserTable> tables) {
  constexpr int kMaxRefusals = 5;
  const absl::Status tried = parts_.source.Call([&](pg::Connection& source) {
    ASSIGN_OR_RETURN(const auto filters,
                     source::ResolveFilters(source, parts_.replication.mapping.rules().filters,
                                            source::OidsOf(tables)));
    return source::AttachFilters(source, filters, tables);
  });
  if (!tried.ok()) return pg::LostLockWait(tried) ? absl::OkStatus() : tried;
  const absl::Status& problem = tables[0].filter.problem;
  return problem.ok() || ++refusals_[tables[0].oid] < kMaxRefusals
             ? absl::OkStatus()
             : WithHint(problem, "Other flags than the remembered ones take --reselect.");
}

absl::Status TableWatch::Announce() {
  if (unannounced_.empty()) return absl::OkStatus();
  for (const Oid oid : std::set(unannounced_)) {
    const absl::StatusOr<bool> is_published =
        parts_.source.Call(capture::Announce, parts_.replication.slot, oid);
    if (pg::LostLockWait(is_published.status())) continue;
    RETURN_IF_ERROR(Annotate(is_published.status(), "could not add a new table on the source"));
    if (*is_published) {
      unannounced_.erase(oid);
      continue;
    }
    // Either the publication is locked, or no replica identity would do.
    ASSIGN_OR_RETURN(const auto tables, parts_.source.Call(source::ListUserTables, std::vector{oid},
                                                           source::Reader::kReplication));
    if (tables.empty()) {
      unannounced_.erase(oid);
    } else if (tables[0].identity == source::UserTable::Identity::kVirtualColumn) {
      return source::CheckIdentity(tables[0], /*is_published=*/false);
    } else {
      RETURN_IF_ERROR(CheckFilter(tables));
    }
  }
  next_announcement_ = MonotonicNow() + absl::Seconds(unannounced_.empty() ? 0 : 1);
  ASSIGN_OR_RETURN(announced_, parts_.source.Call(source::CurrentWalLsn));
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
