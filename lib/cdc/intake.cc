#include "lib/cdc/intake.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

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

int Env(const char* n, int d) {
  const char* v = getenv(n);
  return v ? atoi(v) : d;
}
const uint64_t kLargestGulp = Env("X_GULP", 512) * kKiB;

}  // namespace

void Intake::Run() {
  const absl::Status status = Follow();
  // What was recorded since the last cut is dropped: the failure may put it in doubt.
  inbox_.Put({.end = Annotate(status, "could not read from the source")});
  connection_.EndCopyBoth(StatusUpdate(inbox_.durable(), false), absl::Seconds(1));
}

absl::Status Intake::Follow() {
  bool busy = false;
  const absl::Duration pause = absl::Microseconds(Env("X_PAUSE", 1000));
  if (int v = Env("X_RCVBUF", 0))
    setsockopt(connection_.socket(), SOL_SOCKET, SO_RCVBUF, &v, sizeof(v));
  const bool always = Env("X_ALWAYS", 0);
  const bool delack = Env("X_DELACK", 0);
  absl::Time window = MonotonicNow();
  uint64_t count = 0;
  while (true) {
    ASSIGN_OR_RETURN(const Gulp gulp, ReadGulp(busy ? absl::Milliseconds(2) : kIdleWait));
    count += gulp.messages;
    if (MonotonicNow() - window > absl::Milliseconds(2) || count >= 100) {
      busy = count >= 50;
      count = 0;
      window = MonotonicNow();
    }
    // PostgreSQL 18 only warns about a missing publication, and leaves out its changes.
    RETURN_IF_ERROR(connection_.Warning(pg::sqlstate::kObjectNotInPrerequisiteState));
    Arrivals arrivals = recorder_.Cut();
    arrivals.quiet = !busy;
    inbox_.Put(std::exchange(arrivals, {}));
    RETURN_IF_ERROR(spool_.SpillExcess());
    RETURN_IF_ERROR(Report());
    if (busy && (gulp.drained || always)) {
      int zero = 0;
      if (delack) setsockopt(connection_.socket(), IPPROTO_TCP, TCP_QUICKACK, &zero, sizeof(zero));
      RETURN_IF_ERROR(Sleep(pause, connection_.stop()));
    }
  }
}

absl::StatusOr<Intake::Gulp> Intake::ReadGulp(absl::Duration timeout) {
  Gulp gulp;
  const bool once = Env("X_ONCE", 0);
  while (gulp.bytes < kLargestGulp && !gulp.drained) {
    ASSIGN_OR_RETURN(const bool readable, connection_.ReceiveInput(std::exchange(timeout, {})));
    gulp.drained = !readable;
    uint64_t before = gulp.bytes;
    while (true) {
      ASSIGN_OR_RETURN(const absl::string_view copy_data, connection_.TakeCopyData());
      if (copy_data.empty()) break;
      RETURN_IF_ERROR(Handle(copy_data));
      ++gulp.messages;
      gulp.bytes += copy_data.size();
    }
    if (once && gulp.bytes - before < 7000) gulp.drained = true;
  }
  return gulp;
}

absl::Status Intake::Handle(absl::string_view copy_data) {
  ASSIGN_OR_RETURN(const proto::Envelope envelope, proto::DecodeEnvelope(copy_data));
  if (const auto* data = std::get_if<proto::XLogData>(&envelope)) {
    return recorder_.Record(data->message);
  }
  const auto& keepalive = std::get<proto::Keepalive>(envelope);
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
