// Brings pending and stale tables up to date, while apply goes on with all others.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_TABLE_SYNC_H_
#define PGBARGE_LIB_REPLICATOR_RUN_TABLE_SYNC_H_

#include <memory>
#include <optional>
#include <set>

#include "lib/apply/plan/sync_filter.h"
#include "lib/ddl/merge.h"
#include "lib/pg/shared_connection.h"
#include "lib/replicator/run/sync_job.h"

namespace pgbarge::replicator {

// Runs one SyncJob at a time: it copies the pending tables, compares the stale ones, and at last
// adds the foreign keys that have waited for them. This one mechanism serves new tables, rewritten
// ones, and those that DDL has left different. It belongs to the apply thread.
class TableSync {
 public:
  struct Parts {
    SyncSettings settings;
    ddl::Policy ddl_policy;
    pg::SharedConnection& source;
    pg::Connection& target;
    apply::SyncFilter& filter;
    // The pending tables since whose publication a walsender has been started. It outlives
    // sessions.
    std::set<Oid>& have_new_walsender;
  };

  explicit TableSync(Parts parts) : parts_(std::move(parts)) {}

  // Call it with each transaction before that is written.
  absl::Status Defer(const cdc::Transaction& transaction);

  // Call it when `tables`, or if that is absent any tables, are about to change their schema or
  // their records. It cancels a job that has one of them. Returns whether a job goes on.
  bool Interrupt(const std::optional<std::set<Oid>>& tables);

  // Starts and finishes jobs. Call it when the target has committed all up to `position`, and has
  // no transaction open. Returns whether a job has ended.
  absl::StatusOr<bool> Step(Lsn position, bool may_start);

  // Whether Step() may have something to do.
  bool is_busy() const { return is_unchecked_ || job_ != nullptr; }
  bool is_copying() const { return job_ != nullptr && job_->is_copy(); }

  // Returns whether any table or step is waiting for Step().
  absl::StatusOr<bool> HasWork();

  // Has a table copied again. Refuses if its rows on the target may not be replaced.
  absl::Status CopyAgain(Oid table);

 private:
  absl::Status StartJob(Lsn position);
  absl::Status FinishJob();
  absl::Status RecordEqual(state::Tables tables, const std::map<Oid, std::string>& signatures);
  absl::Status HandleUnequal(const TableVerdict& verdict, uint64_t missed_deletes);
  absl::StatusOr<uint64_t> CountMissedDeletes(const TableVerdict& verdict,
                                              const std::string& signature);
  absl::Status AddForeignKeys();

  Parts parts_;
  std::unique_ptr<SyncJob> job_;
  bool is_unchecked_ = true;  // Something may have changed since no work was found.
  // A job starts only once apply has passed this LSN. Its snapshot is then not far ahead, and the
  // rest of a migration is less likely to cancel it.
  std::optional<Lsn> start_after_;
  std::map<Oid, int> cancellations_;  // How many jobs each waiting table has cancelled.
  int key_failures_ = 0;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_TABLE_SYNC_H_
