// Decides when a worker reads events from the database, and how many.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_EVENT_FETCHER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_EVENT_FETCHER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/outbox/dispatch/scheduler.h"
#include "lib/outbox/log/cursor.h"
#include "lib/outbox/log/worker_store.h"

namespace pgbarge::outbox {

// Reads events from the log and from table `parked` into the scheduler, as far as the memory limit
// allows. Times are MonotonicNow().
class EventFetcher {
 public:
  EventFetcher(WorkerStore& store, Scheduler& scheduler, Cursor& cursor,
               absl::Duration poll_interval)
      : store_(store), scheduler_(scheduler), cursor_(cursor), poll_interval_(poll_interval) {}

  // Fetches the events that are due in the `open` lanes, if there is room. Returns true if the
  // cursor has moved. If KeyQueues::MustSave() is true, a checkpoint must come first.
  absl::StatusOr<bool> Fetch(Lanes open, absl::Time now);
  bool HasRoom(const KeyQueues& queues) const;
  absl::Time next_fetch() const { return std::min({next_read_, next_load_, next_retry_}); }

  // Adds the deferred page, if any, to `queues`. In a backlog, unpacking a page is deferred until
  // the server is reading the next one. A page says which keys had parked events when it was read,
  // so call this before more events are parked, or lanes are dropped.
  void Flush(KeyQueues& queues);

  // These three bring forward the next read of the log, or the next load of parked events.
  void ReadNow() { next_read_ = absl::InfinitePast(); }
  void LoadNow() { next_load_ = absl::InfinitePast(); }
  void RetryAt(absl::Time time) { next_retry_ = std::min(next_retry_, time); }

  // Whether the last read reached the end of the log; and whether, besides, the last load found no
  // parked event that is due.
  bool is_at_log_end() const { return is_at_log_end_; }
  bool is_exhausted() const { return is_at_log_end_ && is_parked_exhausted_; }
  void OnNewLanes();

 private:
  absl::Status Load(Lanes open, absl::Time now);
  absl::StatusOr<bool> Read(absl::Time now);
  Horizon ChooseHorizon(absl::Time now);
  std::vector<Attempt> TakeDeferred();
  void AddDeferred();
  size_t BytesPerFetch() const;

  WorkerStore& store_;
  Scheduler& scheduler_;
  Cursor& cursor_;
  const absl::Duration poll_interval_;

  std::optional<Page> deferred_page_;
  std::vector<int64_t> deferred_ids_;
  bool is_at_log_end_ = false;
  bool is_parked_exhausted_ = false;
  absl::Time next_read_;
  absl::Time next_load_;
  absl::Time next_retry_ = absl::InfiniteFuture();
  absl::Time last_room_;
  int64_t awaited_barrier_ = 0;
  absl::Time awaited_since_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_EVENT_FETCHER_H_
