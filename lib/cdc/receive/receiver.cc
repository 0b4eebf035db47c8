#include "lib/cdc/receive/receiver.h"

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"

namespace pgbarge::cdc {
namespace {

// Each look at the lag is a query on the source.
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);
// PostgreSQL 14 writes its statistics to a file for each reader.
constexpr absl::Duration kStatisticsInterval = absl::Seconds(2);
// This share of the lag must first come in small transactions, at which the other gear is faster.
constexpr uint64_t kLookShare = 256;

constexpr absl::Duration kShutdownCheckInterval = absl::Milliseconds(200);

}  // namespace

Intake::Intake(const Feed& feed, SharedConnection& queries, StreamStarter start_stream)
    : feed_(feed), queries_(queries), start_stream_(std::move(start_stream)) {}

void Intake::Run(pg::Connection stream) {
  // What was recorded since the last cut is dropped: the failure may put it in doubt.
  feed_.inbox.Put(
      {.end = Annotate(ReadInEitherGear(std::move(stream)), "could not read from the source")});
}

absl::Status Intake::ReadInEitherGear(pg::Connection stream) {
  if (feed_.options.catch_up) {
    ASSIGN_OR_RETURN(large_bytes_[Lsn()],
                     queries_.Call(source::LargeTransactionBytes, feed_.options.slot));
  }
  while (true) {
    auto slower = std::make_unique<StreamGear>(feed_, std::move(stream));
    if (absl::StatusOr<CatchUpGear> faster = Follow(*slower); faster.ok()) {
      // Hanging up waits for all that is under way, which the other gear need not.
      const std::jthread hang_up([&] { slower.reset(); });
      RETURN_IF_ERROR(CatchUp(*faster));
    } else if (!absl::IsResourceExhausted(faster.status())) {
      return faster.status();
    }
    slower.reset();
    RETURN_IF_ERROR(MakeRoom());
    feed_.recorder.Restart();
    ASSIGN_OR_RETURN(stream, start_stream_(feed_.recorder.position()));
  }
}

absl::StatusOr<CatchUpGear> Intake::Follow(StreamGear& gear) {
  next_look_bytes_ = feed_.recorder.unstreamed_bytes() + feed_.options.catch_up_lag / kLookShare;
  while (true) {
    const absl::Status read = gear.Read();
    RETURN_IF_ERROR(absl::IsResourceExhausted(read) ? Pause(gear) : read);
    RETURN_IF_ERROR(CheckSourceIsUp());
    ASSIGN_OR_RETURN(const bool should_catch_up, ShouldCatchUp());
    if (!should_catch_up) continue;
    absl::StatusOr<CatchUpGear> faster = CatchUpGear::Open(feed_);
    RETURN_IF_ERROR(CheckStop(feed_.stop));
    if (faster.ok()) return faster;
    RETURN_IF_ERROR(PutOffCatchingUp(faster.status()));
  }
}

absl::Status Intake::CatchUp(CatchUpGear& gear) {
  LOG(INFO) << "catching up through SQL decoding from " << feed_.recorder.position();
  // If the cause is not this gear, the other one meets it too, and reports it.
  const absl::Status status = gear.Run();
  RETURN_IF_ERROR(CheckStop(feed_.stop));
  if (status.ok()) {
    refusals_.Reset();
  } else {
    RETURN_IF_ERROR(PutOffCatchingUp(status));
  }
  LOG_IF(INFO, !feed_.recorder.ReachedEnd())
      << "back to the WAL sender at " << feed_.recorder.position();
  return absl::OkStatus();
}

// A fast shutdown ends ordinary sessions at once, but waits until a WAL sender has sent all the
// backlog. So we hang up when our ordinary session ends.
absl::Status Intake::CheckSourceIsUp() {
  if (MonotonicNow() < next_shutdown_check_) return absl::OkStatus();
  next_shutdown_check_ = MonotonicNow() + kShutdownCheckInterval;
  return queries_.CheckOpen();
}

absl::Status Intake::WaitForRoom(absl::FunctionRef<absl::Status()> meanwhile) {
  absl::Status room = feed_.spool.SpillExcess();
  if (absl::IsResourceExhausted(room) && MonotonicNow() > next_pause_notice_) {
    next_pause_notice_ = MonotonicNow() + absl::Minutes(1);
    LOG(WARNING) << "reading pauses until there is room: " << FirstLine(room);
  }
  Backoff delays(absl::Milliseconds(2), absl::Milliseconds(100));
  for (bool sink_is_done = false; absl::IsResourceExhausted(room) && !sink_is_done;) {
    feed_.inbox.Put({.quiet = true});  // So that the sink is flushed.
    RETURN_IF_ERROR(Sleep(delays.Next(), feed_.stop));
    RETURN_IF_ERROR(CheckSourceIsUp());
    RETURN_IF_ERROR(meanwhile());
    sink_is_done = feed_.inbox.IsIdle();
    room = feed_.spool.SpillExcess();
  }
  return room;
}

absl::Status Intake::Pause(StreamGear& gear) {
  const absl::Time deadline = MonotonicNow() + feed_.options.network_timeout / 2;
  return WaitForRoom([&] {
    return MonotonicNow() < deadline ? gear.Report()
                                     : absl::ResourceExhaustedError("paused for long");
  });
}

absl::Status Intake::MakeRoom() {
  absl::Status room = WaitForRoom([] { return absl::OkStatus(); });
  if (!absl::IsResourceExhausted(room)) return room;
  // It may only share its files with others' leftovers, so it gets one try in an empty spool.
  const uint32_t xid = feed_.recorder.LargestUnfinished();
  if (oversized_.insert(xid).second) return absl::OkStatus();
  return Annotate(room, absl::StrFormat("transaction %d does not fit in memory and on disk", xid));
}

absl::StatusOr<bool> Intake::ShouldCatchUp() {
  const Recorder& recorder = feed_.recorder;
  const StreamOptions& options = feed_.options;
  // A streamed transaction can be applied while it arrives, which a range does not allow.
  if (!options.catch_up || recorder.ReachedEnd() || recorder.open_stream_bytes() > 0 ||
      recorder.unstreamed_bytes() < next_look_bytes_ || MonotonicNow() < next_look_time_) {
    return false;
  }
  next_look_bytes_ = recorder.unstreamed_bytes() + options.catch_up_lag / kLookShare;
  next_look_time_ = MonotonicNow() + kLookInterval;
  ASSIGN_OR_RETURN(const source::SlotExtent slot, queries_.Call(source::MeasureSlot, options.slot));
  // The other gear starts by reading again all that the slot still needs.
  const uint64_t read_again = source::BytesBetween(slot.restart, recorder.position());
  const Lsn goal = std::min(slot.head, options.end.value_or(slot.head));
  if (source::BytesBetween(recorder.position(), goal) <
      std::max(options.catch_up_lag, 2 * read_again)) {
    return false;
  }
  ASSIGN_OR_RETURN(const bool is_costly, IsCostlyToReadAgain(slot.restart));
  if (is_costly) next_look_time_ = MonotonicNow() + kStatisticsInterval;
  return !is_costly;
}

absl::StatusOr<bool> Intake::IsCostlyToReadAgain(Lsn restart) {
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   queries_.Call(source::LargeTransactionBytes, feed_.options.slot));
  large_bytes_.emplace(feed_.recorder.position(), bytes);
  while (large_bytes_.size() > 1 && std::next(large_bytes_.begin())->first <= restart) {
    large_bytes_.erase(large_bytes_.begin());
  }
  return bytes > large_bytes_.begin()->second + CatchUpGear::kMostLargeBytes;
}

absl::Status Intake::PutOffCatchingUp(const absl::Status& reason) {
  LOG(INFO) << "not using SQL decoding for now: " << FirstLine(reason);
  next_look_time_ = MonotonicNow() + refusals_.Next();
  if (!absl::IsUnavailable(reason)) return absl::OkStatus();
  return queries_.Call(CatchUpGear::DropLostCursor, feed_.options.slot);
}

}  // namespace pgbarge::cdc
