// Throttles reads from the walsender, which makes a backlog arrive faster.
#ifndef PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_
#define PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_

#include <cstdint>

#include "absl/time/time.h"

namespace pgbarge::cdc {

// Decides how long to leave the walsender's socket unread.
//
// The source makes one send() for each message. An eager reader turns each into a packet and a
// wake-up, which doubles the time that a backlog takes; left unread, they coalesce in the source's
// socket buffer. So while the source is behind, the reader pauses for as long as that buffer takes
// to fill.
class ReadThrottle {
 public:
  static constexpr absl::Duration kMinPause = absl::Microseconds(100);
  static constexpr absl::Duration kMaxPause = absl::Milliseconds(30);

  void OnData(absl::Time send_time);
  void OnKeepalive() { since_keepalive_ = 0; }

  // Returns how long to pause, once the socket has no more data. It is zero unless the source is
  // sending a backlog.
  absl::Duration NextPause();

 private:
  uint64_t since_keepalive_ = 0;
  // Whether data has arrived since NextPause(). `longest_gap_` covers the same period.
  bool has_data_ = false;
  absl::Duration longest_gap_;
  absl::Time last_send_time_;
  absl::Duration pause_ = absl::Milliseconds(1);
};

// Limits the socket's TCP receive window, if the round trip to the source is short enough not to
// need a large one. The source's writes coalesce only once that window is full, and the kernel
// would otherwise widen it to take all the data of a pause. Does nothing for a Unix socket.
void NarrowReceiveWindow(int socket);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_
