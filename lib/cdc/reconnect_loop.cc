#include "lib/cdc/reconnect_loop.h"

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"

namespace pgbarge::cdc {
namespace {

// How often in a row the same changes may come back damaged from the spill files.
constexpr int kMaxDamagedReads = 3;

}  // namespace

absl::Status ReconnectLoop::RunSessions(const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
  int damaged_reads = 0;
  while (true) {
    const Lsn before = resume_lsn();
    absl::Status status = RunSession();
    if (status.ok() || !MayRetry(status)) return status;
    if (resume_lsn() > before) {
      backoff.Reset();
      damaged_reads = 0;
    }
    if (binary_ && NeedsText(status)) {
      SwitchToText(FirstLine(status));
      continue;
    }
    if (absl::IsDataLoss(status) ? ++damaged_reads == kMaxDamagedReads
                                 : !absl::IsUnavailable(status))
      return status;
    const absl::Duration delay = backoff.Next();
    if (IsOutdated(status)) {
      LOG(INFO) << "checking both ends again: " << status.message();
    } else {
      OnReconnect(status);
      LOG(WARNING) << "reconnecting in " << delay << ": " << status.message();
    }
    RETURN_IF_ERROR(Sleep(delay, stop));
  }
}

bool ReconnectLoop::NeedsText(const absl::Status& failure) const {
  // The source raises "undefined function" for a value that has no binary form.
  return pg::SqlState(failure) == pg::sqlstate::kUndefinedFunction;
}

void ReconnectLoop::SwitchToText(absl::string_view reason) {
  LOG_IF(INFO, binary_) << "reading values as text: " << reason;
  binary_ = false;
}

void ReconnectLoop::ResolveEnd(Lsn now) {
  if (end_ || std::holds_alternative<Never>(wanted_end_)) return;
  end_ = std::holds_alternative<Now>(wanted_end_) ? now : std::get<Lsn>(wanted_end_);
}

}  // namespace pgbarge::cdc
