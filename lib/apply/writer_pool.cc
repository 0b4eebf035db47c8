#include "lib/apply/writer_pool.h"

#include <atomic>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "glog/logging.h"
#include "lib/apply/plan/shares.h"
#include "lib/apply/session.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/origin.h"

namespace pgbarge::apply {
namespace {

constexpr absl::Duration kRetryDelay = absl::Minutes(1);
// A stop request waits this long for the commits of a batch, so that it leaves all writers level.
constexpr absl::Duration kCommitTimeAfterStop = absl::Seconds(8);

// Calls `work` for each share, on a thread of its own.
absl::Status ForEachShare(
    absl::Span<const state::Share> shares,
    absl::FunctionRef<absl::Status(const state::Share&, const std::stop_token&)> work) {
  std::atomic<size_t> next = 0;
  return RunInParallel(shares.size(), {},
                       [&](const std::stop_token& failed) { return work(shares[next++], failed); });
}

}  // namespace

WriterPool::WriterPool(pg::SharedConnection& source, BatchWriter& first, const SyncFilter& filter,
                       WriterOptions options, size_t writers)
    : source_(source),
      first_(first),
      filter_(filter),
      options_(std::move(options)),
      writers_(writers),
      locks_(options_.policy.mapping) {}

// An error in reading the changes is left for the first writer to meet.
bool WriterPool::Add(const cdc::Transaction& transaction) {
  const auto survey = [&](const cdc::Change& change) {
    if (change.table == nullptr || filter_.IsRecord(change) ||
        ordered_tables_.contains(change.table)) {
      return absl::AbortedError("");
    }
    Seen& seen = tables_[change.table];
    seen.bytes += change.old_row.byte_size() + change.new_row.byte_size();
    seen.may_change_keys |=
        change.kind == cdc::Change::Kind::kUpdate && change.old_kind != proto::OldRow::kAbsent;
    locks_.RecordTable(change.table);
    return absl::OkStatus();
  };
  if (!filter_.ForEach(*transaction.changes, transaction.commit_lsn, survey).ok()) return false;
  batch_.push_back(transaction);
  bytes_ += transaction.changes->byte_size();
  return true;
}

void WriterPool::Clear() {
  batch_.clear();
  bytes_ = 0;
  tables_.clear();
  locks_.RecordEndOfTransaction();
}

absl::StatusOr<bool> WriterPool::Write(const state::ProgressMove& move, bool is_durable,
                                       Stats& stats) {
  RETURN_IF_ERROR(Connect());
  if (others_.empty()) return false;
  ASSIGN_OR_RETURN(const std::vector<state::Share> shares, PlanShares());
  if (shares.size() < 2) return false;

  absl::Status status = ForEachShare(shares, [&](const state::Share& share, const auto& failed) {
    return WriteShare(share, move, failed);
  });
  if (status.ok()) status = CheckSamePlans();
  if (status.ok()) {
    RETURN_IF_ERROR(Commit(shares, is_durable, stats));
    return true;
  }
  if (!pg::LeavesConnectionUsable(status)) return status;
  LOG(INFO) << "rolling back to replay the batch with one writer: " << FirstLine(status);
  ++stats.fallbacks;
  if (RetryOf(status) != Retry::kWithNewPlans) keeps_whole_until_ = MonotonicNow() + kRetryDelay;
  for (size_t i = 0; i <= others_.size(); ++i) {
    RETURN_IF_ERROR(writer(i).Restart(BatchWriter::Mode::kFast));
  }
  return false;
}

absl::Status WriterPool::Connect() {
  if (others_.size() + 1 == writers_ || MonotonicNow() < next_connect_) return absl::OkStatus();
  Mutex mutex;
  absl::Status status =
      RunInParallel(writers_ - 1 - others_.size(), {}, [&](const std::stop_token& /*failed*/) {
        ASSIGN_OR_RETURN(pg::Connection connection,
                         pg::Connection::Open(options_.read_ahead.target));
        RETURN_IF_ERROR(ConfigureApplySession(connection));
        RETURN_IF_ERROR(pg::UseOrigin(connection));
        const MutexLock lock(mutex);
        others_.emplace_back(std::move(connection), *this);
        return absl::OkStatus();
      });
  if (status.ok() || absl::IsCancelled(status)) return status;
  next_connect_ = MonotonicNow() + kRetryDelay;
  LOG(WARNING) << "writing with " << others_.size() + 1 << " of " << writers_
               << " writers for now: " << FirstLine(status);
  return absl::OkStatus();
}

// Returns the shares that have any table, of which the first writer's is the first. Returns none if
// the batch must keep its order.
absl::StatusOr<std::vector<state::Share>> WriterPool::PlanShares() {
  RETURN_IF_ERROR(
      first_.plans().Plan(Collect(tables_, [](const auto& entry) { return entry.first; })));
  const bool keeps_whole = MonotonicNow() < keeps_whole_until_;
  std::map<Oid, TableLoad> loads;
  absl::flat_hash_map<Oid, Oid> sources;  // By the target's table or partition.
  bool keeps_order = false;
  for (const auto& [table, seen] : tables_) {
    const TablePlan* plan = first_.plans().Find(table);
    if (plan != nullptr && plan->keeps_order()) ordered_tables_.insert(table);
    keeps_order |= plan == nullptr || plan->keeps_order() ||
                   absl::c_any_of(plan->target.leaves, [&, oid = table->oid](Oid leaf) {
                     return sources.emplace(leaf, oid).first->second != oid;
                   });
    if (keeps_order) continue;
    // A table with two definitions in the batch may have two keys.
    const bool is_only_definition = !loads.contains(table->oid);
    loads[table->oid] = {.table = table->oid,
                         .bytes = loads[table->oid].bytes + seen.bytes,
                         .can_split = is_only_definition && !seen.may_change_keys &&
                                      !(keeps_whole && plan->has_other_constraints()) &&
                                      CanSplit(*table, *plan)};
  }
  if (keeps_order) return std::vector<state::Share>();
  std::vector<state::Share> shares =
      Divide(Collect(loads, [](const auto& entry) { return entry.second; }), others_.size() + 1);
  std::erase_if(shares, [](const state::Share& share) {
    return share.whole_tables.empty() && share.split_tables.empty();
  });
  return shares;
}

absl::Status WriterPool::WriteShare(const state::Share& share, const state::ProgressMove& move,
                                    const std::stop_token& failed) {
  BatchWriter& own = writer(share.writer);
  own.StartShare();
  // Once another writer has failed, this one only has to come to an end.
  const auto is_own = [&](const cdc::Change& change) {
    return !failed.stop_requested() && IsInShare(change, share);
  };
  for (const cdc::Transaction& transaction : batch_) {
    RETURN_IF_ERROR(
        own.Add(SomeChanges(*transaction.changes, std::ref(is_own)), transaction.commit_lsn));
  }
  RETURN_IF_ERROR(CheckStop(failed));
  RETURN_IF_ERROR(own.Drain());
  const std::string& slot = options_.policy.slot;
  RETURN_IF_ERROR(own.SendChecks(
      {share.writer == 0
           ? state::MoveProgressRequest(slot, move)
           : state::SaveWriterProgressRequest(slot, {share, move.to, move.last_commit})}));
  return own.FreeConnection();
}

// The shares were made from the first writer's plans, and each writer has checked only its own.
absl::Status WriterPool::CheckSamePlans() {
  for (const auto& [table, seen] : tables_) {
    for (Member& other : others_) {
      const TablePlan* plan = other.writer.plans().Find(table);
      if (plan == nullptr || plan->fingerprint == first_.plans().Find(table)->fingerprint) continue;
      return NeedsRetry(Retry::kWithNewPlans, "a table was altered on the target");
    }
  }
  return absl::OkStatus();
}

// A durable commit of the first writer also makes those before it durable.
absl::Status WriterPool::Commit(const std::vector<state::Share>& shares, bool is_durable,
                                Stats& stats) {
  const std::stop_token stop = first_.connection().stop();
  RETURN_IF_ERROR(CheckStop(stop));
  const Timeout late_stop(kCommitTimeAfterStop, Timeout::After{stop});
  const auto set_stop = [&](const std::stop_token& token) {
    for (const state::Share& share : shares) writer(share.writer).connection().set_stop(token);
  };
  set_stop(late_stop.token());
  const absl::Cleanup restore = [&] { set_stop(stop); };

  std::vector<Stats> added(others_.size() + 1);
  const auto commit = [&](const state::Share& share, const std::stop_token& /*failed*/) {
    BatchWriter& own = writer(share.writer);
    RETURN_IF_ERROR(
        own.SendCommit({}, is_durable && share.writer == 0,
                       [&more = added[share.writer]](const Stats& counts) { more = counts; }));
    return own.FreeConnection();
  };
  RETURN_IF_ERROR(ForEachShare(absl::MakeSpan(shares).subspan(1), commit));
  RETURN_IF_ERROR(commit(shares.front(), {}));
  for (const Stats& more : added) stats += more;
  return absl::OkStatus();
}

}  // namespace pgbarge::apply
