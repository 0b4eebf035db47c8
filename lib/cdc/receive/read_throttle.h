#ifndef PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_
#define PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_

#include <cstdint>

#include "absl/time/time.h"

namespace pgbarge::cdc {

// Decides how long to leave the replication socket unread.
//
// The source makes one send() for each message. An eager reader turns each into a packet and a
// wake-up, which doubles the time that a backlog takes; left unread, they coalesce in the source's
// socket buffer. So while the source is behind, pause as long as its buffer can bridge.
class ReadThrottle {
 public:
  static constexpr absl::Duration kMinPause = absl::Microseconds(100);
  static constexpr absl::Duration kMaxPause = absl::Milliseconds(30);

  void OnData(absl::Time send_time);
  void OnKeepalive() { since_keepalive_ = 0; }

  // Call when the socket has no more. Zero unless the source is working off a backlog.
  absl::Duration NextPause();

 private:
  uint64_t since_keepalive_ = 0;
  bool has_data_ = false;  // This and `longest_gap_` cover the time since NextPause().
  absl::Duration longest_gap_;
  absl::Time last_send_time_;
  absl::Duration pause_ = absl::Milliseconds(1);
};

// The source's writes coalesce only once our receive window is shut, and the kernel would widen it
// to swallow a whole pause. So this keeps it narrow, if the source is near enough not to need more.
// Does nothing for a Unix socket.
void NarrowReceiveWindow(int socket);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_READ_THROTTLE_H_
