// Copies or compares some tables on a thread of its own, while apply goes on with the others.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_SYNC_JOB_H_
#define PGBARGE_LIB_REPLICATOR_RUN_SYNC_JOB_H_

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "lib/apply/plan/policy.h"
#include "lib/base/mutex.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/run/deferred_changes.h"
#include "lib/replicator/run/initial_copy.h"

namespace pgbarge::replicator {

// What every job of a session needs.
struct SyncSettings {
  const Options& options;
  state::Replication replication;
  RowCopy copy;
  tablesync::CopyContext steps;  // In the encoding of messages.
  apply::Policy policy;
  bool binary = true;
  std::stop_token stop;
};

// The apply thread calls every function. Destroying a job cancels it, and leaves its tables pending
// or stale.
//
// A copy takes a snapshot, waits until apply has reached it, loads the tables, and applies the
// changes that were deferred meanwhile. Once it is ready, Finish() hands the tables back to apply.
// A comparison pauses apply for a moment, as `verify` does, and needs nothing deferred.
class SyncJob {
 public:
  struct Result {
    // Of a comparison: each table's signature from before it, and the tables that are not equal.
    std::map<Oid, std::string> signatures;
    std::vector<TableVerdict> unequal;
  };

  // With `only_waits`, the job ends with Outdated() once apply has reached its snapshot.
  static absl::StatusOr<std::unique_ptr<SyncJob>> StartCopy(const SyncSettings& settings,
                                                            std::set<Oid> tables, bool only_waits);
  static std::unique_ptr<SyncJob> StartComparison(const SyncSettings& settings,
                                                  std::set<Oid> tables);

  const std::set<Oid>& tables() const { return tables_; }
  bool is_copy() const { return deferred_ != nullptr; }

  // Call it with each transaction before that is written. Returns the tables that it truncates, for
  // which the job must be cancelled.
  absl::StatusOr<std::set<Oid>> Defer(const cdc::Transaction& transaction) {
    return is_copy() ? deferred_->Add(transaction) : std::set<Oid>();
  }

  // Tells the job that the target has committed all up to `position`.
  void SetApplied(Lsn position) { applied_ = position.value(); }

  // Whether Finish() would not take long.
  bool is_ready() const { return is_ready_; }

  // Once it is ready: the tables for whose lock a command of the source has waited. If there are
  // any, the job has stopped to release them, and must be cancelled.
  const std::set<Oid>& blocked_tables() const { return blocked_; }

  // Waits until the tables are at the LSN last given to SetApplied(), and recorded as copied.
  absl::StatusOr<Result> Finish();

 private:
  SyncJob(const SyncSettings& settings, std::set<Oid> tables)
      : settings_(settings), tables_(std::move(tables)) {}

  void Start(std::function<absl::Status(const std::stop_token&)> work);
  absl::StatusOr<std::set<Oid>> WaitForBlockedCommand(const std::stop_token& stop) const;
  absl::Status WaitForApply(Lsn position, const std::stop_token& stop) const;
  absl::Status WaitForApplyOfNow(const std::stop_token& stop) const;
  absl::Status Copy(bool only_waits, const std::stop_token& stop);
  absl::Status CatchUp(const tablesync::CopyContext& context, const std::set<Oid>& loaded,
                       Lsn snapshot);
  absl::Status Compare(const std::stop_token& stop);

  const SyncSettings& settings_;
  std::set<Oid> tables_;
  std::unique_ptr<DeferredChanges> deferred_;
  std::atomic<uint64_t> applied_ = 0;
  std::atomic<bool> is_ready_ = false;
  std::atomic<bool> is_finishing_ = false;
  // The job's thread writes these three before the job is ready or has ended.
  std::set<Oid> blocked_;
  absl::Status status_;
  Result result_;
  std::jthread lock_watch_;  // Belongs to the job's thread, while that reads the source's tables.
  std::jthread thread_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_SYNC_JOB_H_
