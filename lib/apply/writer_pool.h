// Writes a batch through several connections at once.
#ifndef PGBARGE_LIB_APPLY_WRITER_POOL_H_
#define PGBARGE_LIB_APPLY_WRITER_POOL_H_

#include <deque>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/apply/batch_writer.h"
#include "lib/base/wait.h"
#include "lib/state/writers.h"

namespace pgbarge::apply {

// Collects a batch that has no barrier, divides it by table and key, and has a writer on a thread
// of its own write each share.
//
// Nobody commits until all have written. So two changes in different shares that clash on a
// constraint always fail or wait, and the batch is then left to the first writer alone. The other
// writers commit first, each with its progress (lib/state/writers.h). The first writer commits
// last, and moves the applied LSN.
class WriterPool {
 public:
  // `first` has been made with `options`. The other writers connect as its readers do.
  WriterPool(pg::SharedConnection& source, BatchWriter& first, const SyncFilter& filter,
             WriterOptions options, size_t writers);

  // Adds `transaction` to the batch, unless it has a change that must keep its order.
  bool Add(const cdc::Transaction& transaction);
  const std::vector<cdc::Transaction>& batch() const { return batch_; }
  uint64_t bytes() const { return bytes_; }
  LockBudget& locks() { return locks_; }
  void Clear();

  // Writes the batch, and commits it with `move`. The first writer must have no open transaction.
  // Returns false, having written nothing, if one writer has to do it. After an error, some shares
  // may be committed.
  absl::StatusOr<bool> Write(const state::ProgressMove& move, bool is_durable, Stats& stats);

 private:
  struct Seen {
    uint64_t bytes = 0;
    bool may_change_keys = false;
  };

  struct Member {
    Member(pg::Connection opened, const WriterPool& pool)
        : connection(std::move(opened)),
          writer(pool.source_, connection, pool.filter_, pool.options_) {}

    pg::Connection connection;
    BatchWriter writer;
  };

  BatchWriter& writer(size_t index) { return index == 0 ? first_ : others_[index - 1].writer; }
  absl::Status Connect();
  absl::StatusOr<std::vector<state::Share>> PlanShares();
  absl::Status WriteShare(const state::Share& share, const state::ProgressMove& move,
                          const std::stop_token& failed);
  absl::Status CheckSamePlans();
  absl::Status Commit(const std::vector<state::Share>& shares, bool is_durable, Stats& stats);

  pg::SharedConnection& source_;
  BatchWriter& first_;
  const SyncFilter& filter_;
  WriterOptions options_;
  size_t writers_;
  std::deque<Member> others_;
  absl::Time next_connect_ = absl::InfinitePast();

  std::vector<cdc::Transaction> batch_;
  uint64_t bytes_ = 0;
  absl::flat_hash_map<const cdc::Table*, Seen> tables_;
  LockBudget locks_;

  absl::flat_hash_set<const cdc::Table*> ordered_tables_;  // Found to have replica triggers.
  // After a failure, tables with a second unique constraint are not split until this time.
  absl::Time keeps_whole_until_ = absl::InfinitePast();
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_WRITER_POOL_H_
