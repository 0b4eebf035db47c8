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

// Brings events to the scheduler, from the log and from the parked ones, as far as memory allows.
// Times are MonotonicNow().
class Feed {
 public:
  Feed(Store& store, Scheduler& scheduler, Cursor& cursor, absl::Duration poll_interval)
      : store_(store), scheduler_(scheduler), cursor_(cursor), poll_interval_(poll_interval) {}

  // Fetches what is due for the `open` lanes, if there is room. True if the cursor has moved.
  // Strands::MustSave() must have been heeded since the last call.
  absl::StatusOr<bool> Fetch(Lanes open, absl::Time now);
  bool HasRoom(const Strands& strands) const;
  absl::Time next_fetch() const { return std::min({next_read_, next_load_, next_retry_}); }

  // In a backlog, a page is held back, and unpacked while the server reads the next. It knows which
  // keys were parked when it was read, so it must be flushed before more are, or lanes are dropped.
  void Flush(Strands& strands);

  // Each makes the next fetch come no later.
  void ReadNow() { next_read_ = absl::InfinitePast(); }
  void LoadNow() { next_load_ = absl::InfinitePast(); }
  void RetryAt(absl::Time time) { next_retry_ = std::min(next_retry_, time); }

  // Whether the last read, and also the last load, left nothing behind.
  bool is_read_out() const { return is_read_out_; }
  bool is_exhausted() const { return is_read_out_ && is_loaded_out_; }
  void OnNewLanes();

 private:
  absl::Status Load(Lanes open, absl::Time now);
  absl::StatusOr<bool> Read(absl::Time now);
  Horizon ChooseHorizon(absl::Time now);
  std::vector<Delivery> TakeHeld();
  void AddHeld();
  size_t BytesPerFetch() const;

  Store& store_;
  Scheduler& scheduler_;
  Cursor& cursor_;
  const absl::Duration poll_interval_;

  std::optional<Page> held_;
  std::vector<int64_t> held_ids_;
  bool is_read_out_ = false;
  bool is_loaded_out_ = false;
  absl::Time next_read_;
  absl::Time next_load_;
  absl::Time next_retry_ = absl::InfiniteFuture();
  absl::Time last_room_;
  int64_t awaited_barrier_ = 0;
  absl::Time awaited_since_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_EVENT_FETCHER_H_
