#include "lib/cdc/intake.h"

#include <utility>

#include "absl/time/clock.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "proto_decode/envelope.h"

namespace pgbarge::cdc {
namespace {

// Well under any usable wal_sender_timeout, as the source's own ping may sit behind unread data.
constexpr absl::Duration kReportInterval = absl::Milliseconds(500);
constexpr absl::Duration kIdleWait = absl::Milliseconds(100);

// How much is read before it is handed on, and so by how much the spool can exceed its limit.
constexpr uint64_t kLargestGulp = 256 * kKiB;

// Decoding looks the publication up as of each change. Where it finds none, PostgreSQL 18 only
// warns and leaves the change out, while older servers fail.
absl::Status CheckPublicationFound(const pg::Connection& connection, const absl::Status& read) {
  if (pg::SqlState(read) != pg::sqlstate::kUndefinedObject &&
      !connection.HasWarned(pg::sqlstate::kObjectNotInPrerequisiteState)) {
    return absl::OkStatus();
  }
  return Refusal("the publication did not exist when some of the slot's changes were made",
                 "It must be older than the slot, and must stay. Copy the data afresh, and start "
                 "over with a new slot.");
}

}  // namespace

void Intake::Run() {
  const absl::Status status = Follow();
  // What was recorded since the last cut is dropped: the failure may put it in doubt.
  inbox_.Put({.end = Annotate(status, "could not read from the source")});
  connection_.EndCopyBoth(StatusUpdate(inbox_.durable(), false), absl::Seconds(1));
}

absl::Status Intake::Follow() {
  NarrowReceiveWindow(connection_.socket());
  bool quiet = true;
  while (true) {
    const absl::StatusOr<bool> gulp = ReadGulp(quiet ? kIdleWait : absl::ZeroDuration());
    RETURN_IF_ERROR(CheckPublicationFound(connection_, gulp.status()));
    ASSIGN_OR_RETURN(const bool drained, gulp);
    const absl::Duration pause = drained ? pacer_.NextPause() : absl::ZeroDuration();
    quiet = drained && pause == absl::ZeroDuration();

    Arrivals arrivals = recorder_.Cut();
    arrivals.quiet = quiet;
    inbox_.Put(std::exchange(arrivals, {}));
    RETURN_IF_ERROR(spool_.SpillExcess());
    RETURN_IF_ERROR(Report());
    if (pause > absl::ZeroDuration()) {
      RETURN_IF_ERROR(Sleep(pause, connection_.stop()));
    }
  }
}

absl::StatusOr<bool> Intake::ReadGulp(absl::Duration timeout) {
  for (uint64_t bytes = 0; bytes < kLargestGulp; timeout = absl::ZeroDuration()) {
    ASSIGN_OR_RETURN(const bool readable, connection_.ReceiveInput(timeout));
    while (true) {
      ASSIGN_OR_RETURN(const absl::string_view copy_data, connection_.TakeCopyData());
      if (copy_data.empty()) break;
      RETURN_IF_ERROR(Handle(copy_data));
      bytes += copy_data.size();
    }
    if (!readable) return true;
  }
  return false;
}

absl::Status Intake::Handle(absl::string_view copy_data) {
  ASSIGN_OR_RETURN(const proto::Envelope envelope, proto::DecodeEnvelope(copy_data));
  if (const auto* data = std::get_if<proto::XLogData>(&envelope)) {
    pacer_.OnData(data->send_time);
    return recorder_.Record(data->message);
  }
  const auto& keepalive = std::get<proto::Keepalive>(envelope);
  pacer_.OnKeepalive();
  recorder_.Advance(keepalive.sent_lsn);
  sent_ = keepalive.sent_lsn;
  pinged_ |= keepalive.reply_wanted;
  return absl::OkStatus();
}

absl::Status Intake::Report() {
  if (MonotonicNow() >= next_report_) {
    next_report_ = MonotonicNow() + kReportInterval;
    // The reply tells how far the source has read WAL that holds nothing for us.
    RETURN_IF_ERROR(connection_.PutCopyData(StatusUpdate(inbox_.durable(), /*reply_wanted=*/true)));
  }
  if (!std::exchange(pinged_, false)) return absl::OkStatus();
  // A source that shuts down pings until the flush position equals what it sent. Given none, it
  // compares the write position instead, which lets it go and confirms nothing.
  const Lsn durable = inbox_.durable();
  return connection_.PutCopyData(StatusUpdate(durable == sent_ ? durable : Lsn(), false));
}

std::string Intake::StatusUpdate(Lsn flushed, bool reply_wanted) const {
  return proto::EncodeStatusUpdate({.write_lsn = sent_,
                                    .flush_lsn = flushed,
                                    .apply_lsn = inbox_.durable(),
                                    .send_time = absl::Now(),
                                    .reply_wanted = reply_wanted});
}

}  // namespace pgbarge::cdc
