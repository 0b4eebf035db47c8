#include "lib/replicator/run/table_sync.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/ddl/owed_keys.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/schema_hints.h"
#include "lib/replicator/run/lasting_errors.h"
#include "lib/replicator/run/placement.h"
#include "lib/source/slots.h"
#include "lib/state/conflicts.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::replicator {
namespace {

// Before the releases of May 2025, a transaction that is open while a table is published leaves
// pgoutput believing that the table is not. Each such transaction commits before a snapshot that is
// taken afterwards, so a walsender that starts there sees none.
bool MayMissNewTables(int version) {
  const std::map<int, int> first_sound = {{14, 18}, {15, 13}, {16, 9}, {17, 5}};
  const auto minor = first_sound.find(version / 10000);
  return minor != first_sound.end() && version % 10000 < minor->second;
}

std::string NamesOfTables(const std::set<Oid>& oids, const apply::SyncFilter& filter) {
  return ListSome(Collect(oids, [&](Oid oid) { return filter.Find(oid)->name.Unquoted(); }));
}

}  // namespace

absl::Status TableSync::Defer(const cdc::Transaction& transaction) {
  if (job_ == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::set<Oid> truncated, job_->Defer(transaction));
  if (!truncated.empty()) Interrupt(truncated);
  return absl::OkStatus();
}

bool TableSync::Interrupt(const std::optional<std::set<Oid>>& tables) {
  is_unchecked_ = true;
  if (job_ == nullptr) return false;
  std::set<Oid> affected;
  absl::c_set_intersection(job_->tables(), tables.value_or(job_->tables()),
                           std::inserter(affected, affected.end()));
  if (affected.empty()) return true;
  for (const Oid oid : affected) ++cancellations_[oid];
  job_.reset();
  return false;
}

absl::StatusOr<bool> TableSync::HasWork() {
  if (absl::c_any_of(parts_.filter.tables(), [](const auto& entry) {
        return entry.second.pending || entry.second.stale;
      })) {
    return true;
  }
  return state::HasStepsOrOwedObjects(parts_.target, parts_.settings.options.slot);
}

absl::StatusOr<bool> TableSync::Step(Lsn position, bool may_start) {
  if (job_ != nullptr) {
    job_->SetApplied(position);
    if (!job_->is_ready()) return false;
    if (const std::set<Oid>& blocked = job_->blocked_tables(); !blocked.empty()) {
      LOG(INFO) << "giving way to a command of the source on "
                << NamesOfTables(blocked, parts_.filter);
      Interrupt(blocked);
      return false;
    }
    RETURN_IF_ERROR(FinishJob());
    return true;
  }
  if (!is_unchecked_ || !may_start) return false;
  if (!start_after_) {
    ASSIGN_OR_RETURN(is_unchecked_, HasWork());
    if (!is_unchecked_) return false;
    ASSIGN_OR_RETURN(start_after_, parts_.source.Call(source::CurrentWalLsn));
  }
  if (position < *start_after_) return false;
  start_after_.reset();
  RETURN_IF_ERROR(StartJob(position));
  return false;
}

absl::Status TableSync::StartJob(Lsn position) {
  // The tables that have cancelled the fewest jobs go first, and of those the pending ones.
  std::map<std::pair<int, bool>, std::set<Oid>> waiting;
  for (const auto& [oid, table] : parts_.filter.tables()) {
    if (table.pending || table.stale) waiting[{cancellations_[oid], !table.pending}].insert(oid);
  }
  if (waiting.empty()) return AddForeignKeys();
  const std::set<Oid>& tables = waiting.begin()->second;
  if (!parts_.filter.Find(*tables.begin())->pending) {
    LOG(INFO) << "comparing " << NamesOfTables(tables, parts_.filter)
              << " with the source, as DDL may have changed the rows";
    job_ = SyncJob::StartComparison(parts_.settings, tables);
    return absl::OkStatus();
  }
  LOG(INFO)
      << "copying " << NamesOfTables(tables, parts_.filter)
      << " from a snapshot, which waits for the source's open transactions; other tables go on";
  parts_.settings.copy.context.copy_progress->With([&](tablesync::CopyProgress::Totals& totals) {
    totals = {};
    for (const Oid oid : tables) totals.tables[oid].name = parts_.filter.Find(oid)->name.Unquoted();
  });
  const bool only_waits = MayMissNewTables(parts_.ddl_policy.source_version) &&
                          !absl::c_includes(parts_.have_new_walsender, tables);
  ASSIGN_OR_RETURN(job_, SyncJob::StartCopy(parts_.settings, tables, only_waits));
  job_->SetApplied(position);
  return absl::OkStatus();
}

absl::Status TableSync::FinishJob() {
  const std::unique_ptr<SyncJob> job = std::move(job_);
  is_unchecked_ = true;
  const std::string& slot = parts_.settings.options.slot;
  absl::StatusOr<SyncJob::Result> result = job->Finish();
  if (IsOutdated(result.status())) parts_.have_new_walsender = job->tables();
  if (pg::IsAboutAValue(result.status()) && !parts_.settings.replication.is_captured()) {
    for (const Oid oid : job->tables()) {
      ASSIGN_OR_RETURN(const std::string sql, parts_.source.Call([&](pg::Connection& source) {
        return FindDdlToRepeat(source, parts_.target, oid, *parts_.filter.Find(oid),
                               parts_.settings.replication.mapping);
      }));
      if (!sql.empty()) return WithHint(result.status(), "Run on the target: " + sql);
    }
  }
  RETURN_IF_ERROR(OfCopy(result.status()));
  for (const Oid oid : job->tables()) cancellations_.erase(oid);

  if (job->is_copy()) {
    ASSIGN_OR_RETURN(const state::Tables tables, state::ListTables(parts_.target, slot));
    std::set<Oid> copied;
    for (const Oid oid : job->tables()) {
      parts_.filter.Set(oid, tables.at(oid));
      if (tables.at(oid).pending) continue;
      copied.insert(oid);
      parts_.have_new_walsender.erase(oid);
    }
    LOG_IF(INFO, !copied.empty()) << "copied " << NamesOfTables(copied, parts_.filter);
    return absl::OkStatus();
  }
  state::Tables equal;
  for (const Oid oid : job->tables()) equal[oid] = *parts_.filter.Find(oid);
  std::vector<std::pair<const TableVerdict*, uint64_t>> unequal;
  for (const TableVerdict& verdict : result->unequal) {
    const state::TableRecord& known = equal.at(verdict.oid);
    const std::string& signature = result->signatures[verdict.oid];
    ASSIGN_OR_RETURN(const uint64_t missed_deletes, CountMissedDeletes(verdict, signature));
    // DDL alters rows, and adds none. Nor has it altered any if it has left the table's file and
    // names alone, and the publication's options explain the rest.
    const bool is_by_design = (verdict.missing + verdict.changed + missed_deletes == 0) ||
                              (!parts_.settings.copy.options.has_all_actions &&
                               !parts_.settings.replication.is_captured() &&
                               !catalog::WasAltered(known.storage, signature));
    if (verdict.problem.empty() && is_by_design) {
      LOG(WARNING) << "table " << known.name.ToString()
                   << " differs from the source's, though not through DDL, and is left as it is";
      continue;
    }
    unequal.emplace_back(&verdict, missed_deletes);
    equal.erase(verdict.oid);
  }
  RETURN_IF_ERROR(RecordEqual(equal, result->signatures));
  LOG_IF(INFO, !equal.empty()) << equal.size() << " compared table(s) have the source's rows";
  for (const auto& [verdict, missed_deletes] : unequal) {
    RETURN_IF_ERROR(HandleUnequal(*verdict, missed_deletes));
  }
  return absl::OkStatus();
}

// Returns how many of the source's deletes the target may lack. A delete is missed while its table
// is outside the publication, or if DDL has changed its key.
absl::StatusOr<uint64_t> TableSync::CountMissedDeletes(const TableVerdict& verdict,
                                                       const std::string& signature) {
  const state::Replication& replication = parts_.settings.replication;
  const state::TableRecord& known = *parts_.filter.Find(verdict.oid);
  ASSIGN_OR_RETURN(const auto survey,
                   parts_.source.Call(source::SurveyTables, replication.publication_oid));
  const auto found = survey->tables.find(verdict.oid);
  if (found == survey->tables.end() || found->second.is_partitioned ||
      (!found->second.is_listed && catalog::MayHaveLeftPublication(known.storage, signature))) {
    return verdict.extra;
  }
  return state::CountMissedDeletes(parts_.target, replication.slot,
                                   replication.mapping.TargetTable(known.name));
}

absl::Status TableSync::RecordEqual(state::Tables tables,
                                    const std::map<Oid, std::string>& signatures) {
  const state::Replication& replication = parts_.settings.replication;
  // The new signatures would hide a move that TableWatch has yet to see.
  if (!replication.is_captured()) {
    RETURN_IF_ERROR(parts_.source.Call([&](pg::Connection& source) {
      ASSIGN_OR_RETURN(const auto survey,
                       source::SurveyTables(source, replication.publication_oid));
      return CheckPlacement(source, parts_.target, replication, parts_.filter.tables(), tables,
                            *survey)
          .status();
    }));
  }
  ASSIGN_OR_RETURN(auto on_target,
                   catalog::ReadSignatures(parts_.target, Collect(tables, [](const auto& entry) {
                                             return entry.second.target_oid;
                                           })));
  for (auto& [oid, table] : tables) {
    table.stale = false;
    if (signatures.contains(oid)) table.storage = signatures.at(oid);
    table.target_storage = on_target[table.target_oid];
    parts_.filter.Set(oid, table);
  }
  return state::SaveTables(parts_.target, replication.slot, tables);
}

absl::Status TableSync::HandleUnequal(const TableVerdict& verdict, uint64_t missed_deletes) {
  const state::TableRecord known = *parts_.filter.Find(verdict.oid);
  const std::string name = known.name.ToString();
  if (!verdict.problem.empty()) {
    ASSIGN_OR_RETURN(const std::string sql, parts_.source.Call([&](pg::Connection& source) {
      return FindDdlToRepeat(source, parts_.target, verdict.oid, known,
                             parts_.settings.replication.mapping);
    }));
    return Refusal(
        absl::StrFormat("table %s was altered on the source, and cannot be compared: %s", name,
                        verdict.problem),
        sql.empty() ? "Repeat the source's DDL on the target." : "Run on the target: " + sql);
  }
  absl::Status copies =
      parts_.settings.replication.ddl == state::Ddl::kOff
          ? absl::FailedPreconditionError(
                absl::StrFormat("DDL has left table %s with other rows than the source's, "
                                "and --ddl=off replaces none",
                                name))
      : verdict.target_rows > verdict.source_rows + missed_deletes
          ? tablesync::HasOwnRows(known.name, verdict.target_rows - verdict.source_rows)
          : CopyAgain(verdict.oid);
  if (copies.ok() || IsInterruption(copies)) return copies;
  return WithHint(
      copies, absl::StrFormat(
                  "Repeat the source's DDL on the target, or run pgbarge verify --repair. To go on "
                  "with them as they are, run on the target: UPDATE "
                  "pgbarge.tables SET stale = false, storage = "
                  "'' WHERE slot = '%s' AND table_oid = %d;",
                  parts_.settings.options.slot, verdict.oid));
}

absl::Status TableSync::CopyAgain(Oid table) {
  state::TableRecord known = *parts_.filter.Find(table);
  const std::vector<catalog::TableName> names = {known.name};
  const catalog::TableName target_name =
      parts_.settings.replication.mapping.TargetTable(known.name);
  ASSIGN_OR_RETURN(auto on_source, parts_.source.Call(catalog::DescribeTables, names));
  ASSIGN_OR_RETURN(auto on_target, catalog::DescribeTables(parts_.target, {target_name}));
  const std::string& slot = parts_.settings.options.slot;
  // If the source has renamed it since, the copy itself makes this check.
  if (on_source[known.name].oid == table) {
    RETURN_IF_ERROR(
        tablesync::CheckMayReplace(parts_.target, slot, on_target[target_name],
                                   Collect(on_source[known.name].columns, &catalog::Column::name),
                                   parts_.settings.replication.mapping.SharesOf(known.name),
                                   parts_.settings.copy.options.has_all_actions));
  }
  LOG(WARNING) << "DDL has left table " << known.name.ToString()
               << " with other rows than the source's, so it is copied again";
  known.pending = known.replaces = true;
  known.stale = false;
  known.snapshot = Lsn();
  parts_.filter.Set(table, known);
  return state::SaveTables(parts_.target, slot, {{table, known}});
}

absl::Status TableSync::AddForeignKeys() {
  const std::string& slot = parts_.settings.options.slot;
  absl::Status added = ddl::AddOwedKeys(parts_.source, parts_.target, slot, parts_.ddl_policy);
  // The next attempt comes after the renames that the source has made until now.
  constexpr int kMaxKeyFailures = 5;
  if (!added.ok())
    return IsInterruption(added) || ++key_failures_ == kMaxKeyFailures ? added : absl::OkStatus();
  key_failures_ = 0;
  const tablesync::CopyContext& context = parts_.settings.steps;
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  ASSIGN_OR_RETURN(const std::vector<state::Step> steps, state::ListSteps(target, slot));
  return tablesync::RunSteps(context, steps, state::Stage::kKeys, state::Stage::kLast);
}

}  // namespace pgbarge::replicator
