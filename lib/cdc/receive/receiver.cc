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
constexpr absl::Duration kPollInterval = absl::Milliseconds(250);
// PostgreSQL 14 writes its statistics to a file for each reader.
constexpr absl::Duration kStatisticsInterval = absl::Seconds(2);
// This share of the lag must first come in small transactions, at which the other gear is faster.
constexpr uint64_t kLookShare = 256;

constexpr absl::Duration kShutdownCheckInterval = absl::Milliseconds(200);

}  // namespace

Receiver::Receiver(const ReceiverContext& context, pg::SharedConnection& queries,
                   StreamStarter start_stream)
    : context_(context), queries_(queries), start_stream_(std::move(start_stream)) {}

void Receiver::Run(pg::Connection stream) {
  // What was recorded since the last cut is dropped: the failure may put it in doubt.
  context_.queue.Put(
      {.end = Annotate(ReadWithEitherReader(std::move(stream)), "could not read from the source")});
}

absl::Status Receiver::ReadWithEitherReader(pg::Connection stream) {
  if (context_.options.catch_up) {
    ASSIGN_OR_RETURN(large_bytes_[Lsn()],
                     queries_.Call(source::LargeTransactionBytes, context_.options.slot));
  }
  while (true) {
    auto slower = std::make_unique<WalsenderReader>(context_, std::move(stream));
    if (absl::StatusOr<SqlReader> faster = Follow(*slower); faster.ok()) {
      // Hanging up waits for all that is under way, which the other gear need not.
      const std::jthread hang_up([&] { slower.reset(); });
      RETURN_IF_ERROR(CatchUp(*faster));
    } else if (!absl::IsResourceExhausted(faster.status())) {
      return faster.status();
    }
    slower.reset();
    RETURN_IF_ERROR(MakeRoom());
    context_.spooler.Restart();
    ASSIGN_OR_RETURN(stream, start_stream_(context_.spooler.position()));
  }
}

absl::StatusOr<SqlReader> Receiver::Follow(WalsenderReader& reader) {
  next_lag_check_bytes_ =
      context_.spooler.unstreamed_bytes() + context_.options.catch_up_lag / kLookShare;
  while (true) {
    const absl::Status read = reader.Read();
    RETURN_IF_ERROR(absl::IsResourceExhausted(read) ? Pause(reader) : read);
    RETURN_IF_ERROR(CheckSourceIsUp());
    ASSIGN_OR_RETURN(const bool should_catch_up, ShouldCatchUp());
    if (!should_catch_up) continue;
    absl::StatusOr<SqlReader> faster = SqlReader::Open(context_);
    RETURN_IF_ERROR(CheckStop(context_.stop));
    if (faster.ok()) return faster;
    RETURN_IF_ERROR(PostponeCatchUp(faster.status()));
  }
}

absl::Status Receiver::CatchUp(SqlReader& reader) {
  LOG(INFO) << "catching up through SQL decoding from " << context_.spooler.position();
  // If the cause is not this gear, the other one meets it too, and reports it.
  const absl::Status status = reader.Run();
  RETURN_IF_ERROR(CheckStop(context_.stop));
  if (status.ok()) {
    refusals_.Reset();
  } else {
    RETURN_IF_ERROR(PostponeCatchUp(status));
  }
  LOG_IF(INFO, !context_.spooler.ReachedEnd())
      << "back to the WAL sender at " << context_.spooler.position();
  return absl::OkStatus();
}

// A fast shutdown ends ordinary sessions at once, but waits until a WAL sender has sent all the
// backlog. So we hang up when our ordinary session ends.
absl::Status Receiver::CheckSourceIsUp() {
  if (MonotonicNow() < next_shutdown_check_) return absl::OkStatus();
  next_shutdown_check_ = MonotonicNow() + kShutdownCheckInterval;
  return queries_.CheckOpen();
}

absl::Status Receiver::WaitForRoom(absl::FunctionRef<absl::Status()> meanwhile) {
  absl::Status room = context_.spool.SpillExcess();
  if (absl::IsResourceExhausted(room) && MonotonicNow() > next_pause_notice_) {
    next_pause_notice_ = MonotonicNow() + absl::Minutes(1);
    LOG(WARNING) << "reading pauses until there is room: " << FirstLine(room);
  }
  Backoff delays(absl::Milliseconds(2), absl::Milliseconds(100));
  for (bool sink_is_done = false; absl::IsResourceExhausted(room) && !sink_is_done;) {
    context_.queue.Put({.quiet = true});  // So that the sink is flushed.
    RETURN_IF_ERROR(Sleep(delays.Next(), context_.stop));
    RETURN_IF_ERROR(CheckSourceIsUp());
    RETURN_IF_ERROR(meanwhile());
    sink_is_done = context_.queue.IsIdle();
    room = context_.spool.SpillExcess();
  }
  return room;
}

absl::Status Receiver::Pause(WalsenderReader& reader) {
  const absl::Time deadline = MonotonicNow() + context_.options.network_timeout / 2;
  return WaitForRoom([&] {
    return MonotonicNow() < deadline ? reader.Report()
                                     : absl::ResourceExhaustedError("paused for long");
  });
}

absl::Status Receiver::MakeRoom() {
  absl::Status room = WaitForRoom([] { return absl::OkStatus(); });
  if (!absl::IsResourceExhausted(room)) return room;
  // It may only share its files with others' leftovers, so it gets one try in an empty spool.
  const uint32_t xid = context_.spooler.LargestUnfinished();
  if (oversized_.insert(xid).second) return absl::OkStatus();
  return Annotate(room, absl::StrFormat("transaction %d does not fit in memory and on disk", xid));
}

absl::StatusOr<bool> Receiver::ShouldCatchUp() {
  const MessageSpooler& spooler = context_.spooler;
  const StreamOptions& options = context_.options;
  // A streamed transaction can be applied while it arrives, which a range does not allow.
  if (!options.catch_up || spooler.ReachedEnd() || spooler.open_stream_bytes() > 0 ||
      spooler.unstreamed_bytes() < next_lag_check_bytes_ || MonotonicNow() < next_lag_check_time_) {
    return false;
  }
  next_lag_check_bytes_ = spooler.unstreamed_bytes() + options.catch_up_lag / kLookShare;
  next_lag_check_time_ = MonotonicNow() + kPollInterval;
  ASSIGN_OR_RETURN(const source::SlotLsns slot, queries_.Call(source::ReadSlotLsns, options.slot));
  // The other gear starts by reading again all that the slot still needs.
  const uint64_t read_again = source::BytesBetween(slot.restart, spooler.position());
  const Lsn goal = std::min(slot.current_wal, options.end.value_or(slot.current_wal));
  if (source::BytesBetween(spooler.position(), goal) <
      std::max(options.catch_up_lag, 2 * read_again)) {
    return false;
  }
  ASSIGN_OR_RETURN(const bool is_costly, IsCostlyToReadAgain(slot.restart));
  if (is_costly) next_lag_check_time_ = MonotonicNow() + kStatisticsInterval;
  return !is_costly;
}

absl::StatusOr<bool> Receiver::IsCostlyToReadAgain(Lsn restart) {
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   queries_.Call(source::LargeTransactionBytes, context_.options.slot));
  large_bytes_.emplace(context_.spooler.position(), bytes);
  while (large_bytes_.size() > 1 && std::next(large_bytes_.begin())->first <= restart) {
    large_bytes_.erase(large_bytes_.begin());
  }
  return bytes > large_bytes_.begin()->second + SqlReader::kMaxLargeBytes;
}

absl::Status Receiver::PostponeCatchUp(const absl::Status& reason) {
  LOG(INFO) << "not using SQL decoding for now: " << FirstLine(reason);
  next_lag_check_time_ = MonotonicNow() + refusals_.Next();
  if (!absl::IsUnavailable(reason)) return absl::OkStatus();
  return queries_.Call(SqlReader::DropLostSlotCopy, context_.options.slot);
}

}  // namespace pgbarge::cdc
