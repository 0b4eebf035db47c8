#include "lib/outbox/dispatch/event_fetcher.h"

#include <algorithm>
#include <utility>

#include "lib/base/status.h"

namespace pgbarge::outbox {
namespace {

// Nothing is fetched while more events than this are in memory. A deferred page, a load and a read
// may go beyond it.
constexpr size_t kMaxEventsInMemory = 2 * kEventsPerRead;
// After this long without room, a few slow keys must have filled the memory.
constexpr absl::Duration kMaxWaitForRoom = absl::Seconds(2);
// Id gaps that stay open this long may be waiting for a transaction that publishes nothing. In a
// backlog, reads follow one another and each looks at every gap, so the wait is shorter.
constexpr absl::Duration kGapTimeout = absl::Seconds(1);
constexpr absl::Duration kGapTimeoutInBacklog = absl::Milliseconds(100);
// Parked events are polled at least this often, because a redrive sends no notification.
constexpr absl::Duration kMaxLoadInterval = absl::Seconds(1);

}  // namespace

size_t EventFetcher::BytesPerFetch() const {
  return std::max<size_t>(scheduler_.subscription().memory_limit / 4, 1);
}

bool EventFetcher::HasRoom(const KeyQueues& queues) const {
  return queues.size() <= kMaxEventsInMemory && queues.bytes() <= BytesPerFetch();
}

void EventFetcher::OnNewLanes() {
  ReadNow();
  LoadNow();
  is_at_log_end_ = false;
}

absl::StatusOr<bool> EventFetcher::Fetch(Lanes open, absl::Time now) {
  if (open.none() || !HasRoom(*scheduler_.Lock())) {
    AddDeferred();
    if (now - last_room_ >= kMaxWaitForRoom) scheduler_.MakeRoom();
    return false;
  }
  last_room_ = now;
  // Retries and the log take turns, so that neither starves the other.
  if (now >= std::min(next_load_, next_retry_)) {
    RETURN_IF_ERROR(Load(open, now));
  }
  if (now < next_read_) return false;
  return Read(now);
}

absl::Status EventFetcher::Load(Lanes open, absl::Time now) {
  AddDeferred();
  const std::vector<std::string> busy = scheduler_.Lock()->BusyNames();
  ASSIGN_OR_RETURN(std::vector<Attempt> parked, store_.LoadParked(open, BytesPerFetch(), busy));
  is_parked_exhausted_ = parked.empty();
  next_load_ = is_parked_exhausted_ ? now + std::min(poll_interval_, kMaxLoadInterval) : now;
  if (now >= next_retry_) next_retry_ = absl::InfiniteFuture();
  scheduler_.Lock()->Add(std::move(parked));
  return absl::OkStatus();
}

Horizon EventFetcher::ChooseHorizon(absl::Time now) {
  const int64_t barrier = cursor_.OldestBarrier();
  if (barrier != std::exchange(awaited_barrier_, barrier)) awaited_since_ = now;
  if (barrier == 0) return Horizon::kNone;
  if (now - awaited_since_ < (is_at_log_end_ ? kGapTimeout : kGapTimeoutInBacklog)) {
    return Horizon::kAllTransactions;
  }
  awaited_since_ = now;
  return Horizon::kPublishers;
}

absl::StatusOr<bool> EventFetcher::Read(absl::Time now) {
  const IdSet unread = cursor_.Unread();
  ASSIGN_OR_RETURN(deferred_page_, store_.ReadLog(unread, cursor_.lanes(), BytesPerFetch(),
                                                  ChooseHorizon(now), [this] { AddDeferred(); }));
  deferred_ids_ = cursor_.Advance(deferred_page_->events_read, deferred_page_->covered_end,
                                  deferred_page_->horizon);
  is_at_log_end_ = deferred_page_->covered_end == kEndOfIds;
  next_read_ = is_at_log_end_ ? now + poll_interval_ : now;
  // Events of a parked key must have been parked before the next read.
  if (is_at_log_end_ || deferred_page_->has_parked_key) AddDeferred();
  return cursor_.Unread() != unread;
}

std::vector<Attempt> EventFetcher::TakeDeferred() {
  if (!deferred_page_) return {};
  return AttemptsOf(*std::exchange(deferred_page_, std::nullopt), deferred_ids_);
}

void EventFetcher::AddDeferred() {
  std::vector<Attempt> attempts = TakeDeferred();  // Before taking the lock.
  scheduler_.Lock()->Add(std::move(attempts));
}

void EventFetcher::Flush(KeyQueues& queues) { queues.Add(TakeDeferred()); }

}  // namespace pgbarge::outbox
