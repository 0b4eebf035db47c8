#include "lib/cdc/receive/receiver.h"

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::cdc {
namespace {

// The minimum time between two checks of the lag, each of which is a query on the source.
constexpr absl::Duration kPollInterval = absl::Milliseconds(250);
// The minimum time between two reads of the slot's statistics. PostgreSQL 14 writes its statistics
// to a file for each reader.
constexpr absl::Duration kStatisticsInterval = absl::Seconds(2);
// The lag is checked only after `catch_up_lag` / kLagCheckDivisor bytes have arrived in
// transactions that were not streamed. Those are the ones that SQL decoding reads faster.
constexpr uint64_t kLagCheckDivisor = 256;

constexpr absl::Duration kShutdownCheckInterval = absl::Milliseconds(200);

}  // namespace

Receiver::Receiver(const ReceiverContext& context, pg::SharedConnection& queries,
                   StreamStarter start_stream)
    : context_(context), queries_(queries), start_stream_(std::move(start_stream)) {}

void Receiver::Run(std::optional<pg::Connection> stream, std::optional<SqlReader> early) {
  // Messages that are spooled but not yet enqueued are dropped, as they cannot be trusted after a
  // failure.
  const auto read = [&] { return ReadWithEitherReader(std::move(stream), std::move(early)); };
  context_.queue.Put(
      {.end = Annotate(pg::CatchOutOfMemory(read), "could not read from the source")});
}

absl::Status Receiver::ReadWithEitherReader(std::optional<pg::Connection> stream,
                                            std::optional<SqlReader> early) {
  if (context_.options.catch_up) {
    ASSIGN_OR_RETURN(large_bytes_[Lsn()],
                     queries_.Call(source::LargeTransactionBytes, context_.options.slot));
  }
  if (early && !context_.spooler.ReachedEnd() && context_.spooler.open_stream_bytes() == 0 &&
      early->Adopt(context_).ok()) {
    RETURN_IF_ERROR(CatchUp(*early));
  }
  early.reset();
  while (true) {
    if (!stream) {
      RETURN_IF_ERROR(WaitForRoomBetweenReaders());
      context_.spooler.Restart();
      ASSIGN_OR_RETURN(stream, start_stream_(context_.spooler.position()));
    }
    auto walsender =
        std::make_unique<WalsenderReader>(context_, *std::exchange(stream, std::nullopt));
    if (absl::StatusOr<SqlReader> sql_reader = ReadFromWalsender(*walsender); sql_reader.ok()) {
      // Closing the walsender's connection waits for all the data in flight, so it runs beside SQL
      // decoding.
      const std::jthread hang_up([&] { walsender.reset(); });
      RETURN_IF_ERROR(CatchUp(*sql_reader));
    } else if (!absl::IsResourceExhausted(sql_reader.status())) {
      return sql_reader.status();
    }
  }
}

absl::StatusOr<SqlReader> Receiver::ReadFromWalsender(WalsenderReader& reader) {
  next_lag_check_bytes_ =
      context_.spooler.unstreamed_bytes() + context_.options.catch_up_lag / kLagCheckDivisor;
  while (true) {
    const absl::Status read = reader.Read();
    RETURN_IF_ERROR(absl::IsResourceExhausted(read) ? Pause(reader) : read);
    RETURN_IF_ERROR(CheckSourceIsUp());
    ASSIGN_OR_RETURN(const bool should_catch_up, ShouldCatchUp());
    if (!should_catch_up) continue;
    absl::StatusOr<SqlReader> sql_reader = SqlReader::Open(context_);
    RETURN_IF_ERROR(CheckStop(context_.stop));
    if (sql_reader.ok()) return sql_reader;
    RETURN_IF_ERROR(PostponeCatchUp(sql_reader.status()));
  }
}

absl::Status Receiver::CatchUp(SqlReader& reader) {
  LOG(INFO) << "catching up through SQL decoding from " << context_.spooler.position();
  // An error is only logged here. If SQL decoding is not its cause, the walsender reader meets it
  // too, and reports it.
  const absl::Status status = reader.Run();
  RETURN_IF_ERROR(CheckStop(context_.stop));
  if (status.ok()) {
    catch_up_backoff_.Reset();
  } else {
    RETURN_IF_ERROR(PostponeCatchUp(status));
  }
  LOG_IF(INFO, !context_.spooler.ReachedEnd())
      << "back to the walsender at " << context_.spooler.position();
  return absl::OkStatus();
}

// Fails once the source has closed our ordinary session. A fast shutdown ends ordinary sessions at
// once, but waits until a walsender has sent its whole backlog, so we must disconnect.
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

absl::Status Receiver::WaitForRoomBetweenReaders() {
  absl::Status room = WaitForRoom([] { return absl::OkStatus(); });
  if (!absl::IsResourceExhausted(room)) return room;
  // The transaction may only seem too large because its spill files also hold other transactions'
  // data. So it is read once more, into an empty spool.
  const uint32_t xid = context_.spooler.LargestUnfinished();
  if (oversized_.insert(xid).second) return absl::OkStatus();
  return Annotate(room, absl::StrFormat("transaction %d does not fit in memory and on disk", xid));
}

absl::StatusOr<bool> Receiver::ShouldCatchUp() {
  const MessageSpooler& spooler = context_.spooler;
  const StreamOptions& options = context_.options;
  // A streamed transaction can be applied while it arrives, which SQL decoding does not allow.
  if (!options.catch_up || spooler.ReachedEnd() || spooler.open_stream_bytes() > 0 ||
      spooler.unstreamed_bytes() < next_lag_check_bytes_ || MonotonicNow() < next_lag_check_time_) {
    return false;
  }
  next_lag_check_bytes_ = spooler.unstreamed_bytes() + options.catch_up_lag / kLagCheckDivisor;
  next_lag_check_time_ = MonotonicNow() + kPollInterval;
  ASSIGN_OR_RETURN(const source::SlotLsns slot, queries_.Call(source::ReadSlotLsns, options.slot));
  // SQL decoding starts by reading the WAL again from the slot's restart_lsn.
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
  next_lag_check_time_ = MonotonicNow() + catch_up_backoff_.Next();
  if (!absl::IsUnavailable(reason)) return absl::OkStatus();
  return queries_.Call(SqlReader::DropLostSlotCopy, context_.options.slot);
}

}  // namespace pgbarge::cdc
