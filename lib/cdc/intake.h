#ifndef PGBARGE_LIB_CDC_INTAKE_H_
#define PGBARGE_LIB_CDC_INTAKE_H_

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/wait.h"
#include "lib/cdc/catch_up_gear.h"
#include "lib/cdc/feed.h"
#include "lib/cdc/stream_gear.h"

namespace pgbarge::cdc {

// Reads the slot into the inbox, in whichever gear is faster. Each gear starts at the recorder's
// position, so a change of gear neither loses nor repeats a commit.
class Intake {
 public:
  // Takes hold of the slot, to read from a position that the slot has not passed.
  using StreamStarter = std::function<absl::StatusOr<pg::Connection>(Lsn)>;
  // Asks the source how far its WAL can be decoded.
  using HeadQuery = std::function<absl::StatusOr<Lsn>()>;

  Intake(const Feed& feed, StreamStarter start_stream, HeadQuery query_head);

  // Goes on with a stream that was started at the recorder's position, until it fails or is
  // stopped, and says so in the inbox.
  void Run(pg::Connection stream);

 private:
  absl::Status ReadInEitherGear(pg::Connection stream);
  // Returns once the other gear would be faster, and is ready.
  absl::StatusOr<CatchUpGear> Follow(pg::Connection stream);
  absl::StatusOr<bool> ShouldCatchUp();
  void PutOffCatchingUp(const absl::Status& reason);

  const Feed& feed_;
  StreamStarter start_stream_;
  HeadQuery query_head_;

  // The lag is not looked at again before both of these.
  Lsn next_look_position_;
  absl::Time next_look_time_ = absl::InfinitePast();
  Backoff refusals_{absl::Seconds(10), absl::Hours(1)};
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_INTAKE_H_
