// Holds the changes of the tables that are being copied, until the copy can take them.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_DEFERRED_CHANGES_H_
#define PGBARGE_LIB_REPLICATOR_RUN_DEFERRED_CHANGES_H_

#include <set>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "lib/base/mutex.h"
#include "lib/cdc/change.h"
#include "lib/spool/spool.h"

namespace pgbarge::replicator {

// A queue of transactions from the apply thread to one other, in a spool of its own. It is not
// durable: after a restart the tables are copied from a new snapshot.
class DeferredChanges {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const cdc::Changes&, Lsn commit_lsn)>;

  DeferredChanges(spool::Spool spool, std::set<uint32_t> tables)
      : spool_(std::move(spool)), changes_(spool_), commits_(spool_), oids_(std::move(tables)) {}

  // Queues the transaction's changes to the tables. Returns those that it truncates. If there are
  // any, the queue is of no more use.
  absl::StatusOr<std::set<uint32_t>> Add(const cdc::Transaction& transaction);

  // Visits the transactions that have been queued since the last call. Returns their size in bytes.
  absl::StatusOr<uint64_t> Take(Visitor visit);

 private:
  spool::Spool spool_;
  spool::Log changes_;
  spool::Log commits_;
  std::set<uint32_t> oids_;
  // Copies of the stream's tables, which may end before the other thread does.
  absl::node_hash_map<const cdc::Table*, cdc::Table> tables_;

  Mutex mutex_;
  spool::Range queued_changes_ ABSL_GUARDED_BY(mutex_);
  spool::Range queued_commits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_DEFERRED_CHANGES_H_
