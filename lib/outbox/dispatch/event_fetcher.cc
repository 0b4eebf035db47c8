#include "lib/outbox/dispatch/event_fetcher.h"

#include <algorithm>
#include <utility>

#include "lib/base/status.h"

namespace pgbarge::outbox {
namespace {

// A held page, a load and a read may add to these.
constexpr size_t kEventsInHand = 2 * kEventsPerRead;
// Beyond this, a few slow keys have filled the memory.
constexpr absl::Duration kMaxWaitForRoom = absl::Seconds(2);
// Holes that stay open this long may be waiting for a transaction that publishes nothing.
constexpr absl::Duration kHolePatience = absl::Seconds(1);
// Nothing announces a redrive.
constexpr absl::Duration kMaxLoadInterval = absl::Seconds(1);

}  // namespace

size_t Feed::BytesPerFetch() const {
  return std::max<size_t>(scheduler_.subscription().memory_limit / 4, 1);
}

bool Feed::HasRoom(const Strands& strands) const {
  return strands.size() <= kEventsInHand && strands.bytes() <= BytesPerFetch();
}

void Feed::OnNewLanes() {
  ReadNow();
  LoadNow();
  is_read_out_ = false;
}

absl::StatusOr<bool> Feed::Fetch(Lanes open, absl::Time now) {
  if (open.none() || !HasRoom(*scheduler_.Lock())) {
    AddHeld();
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

absl::Status Feed::Load(Lanes open, absl::Time now) {
  AddHeld();
  const std::vector<std::string> busy = scheduler_.Lock()->BusyNames();
  ASSIGN_OR_RETURN(std::vector<Delivery> parked, store_.LoadParked(open, BytesPerFetch(), busy));
  is_loaded_out_ = parked.empty();
  next_load_ = is_loaded_out_ ? now + std::min(poll_interval_, kMaxLoadInterval) : now;
  if (now >= next_retry_) next_retry_ = absl::InfiniteFuture();
  scheduler_.Lock()->Add(std::move(parked));
  return absl::OkStatus();
}

Horizon Feed::ChooseHorizon(absl::Time now) {
  const int64_t barrier = cursor_.OldestBarrier();
  if (barrier != std::exchange(awaited_barrier_, barrier)) awaited_since_ = now;
  if (barrier == 0) return Horizon::kNone;
  if (now - awaited_since_ < kHolePatience) return Horizon::kAllTransactions;
  awaited_since_ = now;
  return Horizon::kPublishers;
}

absl::StatusOr<bool> Feed::Read(absl::Time now) {
  const IdSet unread = cursor_.Unread();
  ASSIGN_OR_RETURN(held_, store_.ReadLog(unread, cursor_.lanes(), BytesPerFetch(),
                                         ChooseHorizon(now), [this] { AddHeld(); }));
  held_ids_ = cursor_.Advance(held_->sightings, held_->covered_end, held_->horizon);
  is_read_out_ = held_->covered_end == kEndOfIds;
  next_read_ = is_read_out_ ? now + poll_interval_ : now;
  // Events of a parked key must have been parked before the next read.
  if (is_read_out_ || held_->has_parked_key) AddHeld();
  return cursor_.Unread() != unread;
}

std::vector<Delivery> Feed::TakeHeld() {
  if (!held_) return {};
  return DeliveriesOf(*std::exchange(held_, std::nullopt), held_ids_, scheduler_.subscription());
}

void Feed::AddHeld() {
  std::vector<Delivery> deliveries = TakeHeld();  // Before taking the lock.
  scheduler_.Lock()->Add(std::move(deliveries));
}

void Feed::Flush(Strands& strands) { strands.Add(TakeHeld()); }

}  // namespace pgbarge::outbox
