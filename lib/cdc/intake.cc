#include "lib/cdc/intake.h"

#include <algorithm>
#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"

namespace pgbarge::cdc {
namespace {

// Each look at the lag is a query on the source.
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);

}  // namespace

Intake::Intake(const Feed& feed, StreamStarter start_stream, HeadQuery query_head)
    : feed_(feed), start_stream_(std::move(start_stream)), query_head_(std::move(query_head)) {}

void Intake::Run(pg::Connection stream) {
  // What was recorded since the last cut is dropped: the failure may put it in doubt.
  feed_.inbox.Put(
      {.end = Annotate(ReadInEitherGear(std::move(stream)), "could not read from the source")});
}

absl::Status Intake::ReadInEitherGear(pg::Connection stream) {
  while (true) {
    {
      ASSIGN_OR_RETURN(CatchUpGear gear, Follow(std::move(stream)));
      LOG(INFO) << "catching up through SQL decoding from " << feed_.recorder.position();
      // If the cause is not this gear, the other one meets it too, and reports it.
      const absl::Status status = gear.Run();
      RETURN_IF_ERROR(CheckStop(feed_.stop));
      status.ok() ? refusals_.Reset() : PutOffCatchingUp(status);
    }
    LOG_IF(INFO, !feed_.recorder.ReachedEnd())
        << "back to the WAL sender at " << feed_.recorder.position();
    feed_.recorder.Restart();
    ASSIGN_OR_RETURN(stream, start_stream_(feed_.recorder.position()));
  }
}

absl::StatusOr<CatchUpGear> Intake::Follow(pg::Connection stream) {
  // A little of the stream shows whether a large transaction is under way.
  next_look_position_ = feed_.recorder.position() + feed_.options.catch_up_lag / 32;
  StreamGear gear(feed_, std::move(stream));
  while (true) {
    RETURN_IF_ERROR(gear.Read());
    ASSIGN_OR_RETURN(const bool should_catch_up, ShouldCatchUp());
    if (!should_catch_up) continue;
    absl::StatusOr<CatchUpGear> faster = CatchUpGear::Open(feed_);
    RETURN_IF_ERROR(CheckStop(feed_.stop));
    if (faster.ok()) return faster;
    PutOffCatchingUp(faster.status());
  }
}

absl::StatusOr<bool> Intake::ShouldCatchUp() {
  const Recorder& recorder = feed_.recorder;
  const StreamOptions& options = feed_.options;
  // A streamed transaction can be applied while it arrives, which a range does not allow.
  if (!options.catch_up || recorder.ReachedEnd() || recorder.open_stream_bytes() > 0 ||
      recorder.position() < next_look_position_ || MonotonicNow() < next_look_time_) {
    return false;
  }
  next_look_position_ = recorder.position() + options.catch_up_lag / 32;
  next_look_time_ = MonotonicNow() + kLookInterval;
  ASSIGN_OR_RETURN(const Lsn head, query_head_());
  return std::min(head, options.end.value_or(head)) >= recorder.position() + options.catch_up_lag;
}

void Intake::PutOffCatchingUp(const absl::Status& reason) {
  LOG(INFO) << "not using SQL decoding for now: " << FirstLine(reason);
  next_look_time_ = MonotonicNow() + refusals_.Next();
}

}  // namespace pgbarge::cdc
