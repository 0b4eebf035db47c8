#include "lib/cdc/receive/read_throttle.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

namespace pgbarge::cdc {
namespace {

// The source sends a keepalive whenever it reaches the end of the WAL. This many messages without
// one mean that it is behind; at the current WAL LSN, a pause would only add lag.
constexpr uint64_t kBacklogMessages = 1000;

}  // namespace

void ReadThrottle::OnData(absl::Time send_time) {
  if (since_keepalive_++ > 0) longest_gap_ = std::max(longest_gap_, send_time - last_send_time_);
  last_send_time_ = send_time;
  has_data_ = true;
}

absl::Duration ReadThrottle::NextPause() {
  const absl::Duration gap = std::exchange(longest_gap_, absl::ZeroDuration());
  if (!std::exchange(has_data_, false) || since_keepalive_ < kBacklogMessages) {
    return absl::ZeroDuration();
  }
  // A long interval between the source's send times suggests that it waited on a full socket
  // buffer, so the pause is shortened. Otherwise it grows.
  pause_ = std::clamp(gap > pause_ / 3 ? pause_ * 0.7 : pause_ * 1.5, kMinPause, kMaxPause);
  return pause_;
}

void NarrowReceiveWindow(int socket) {
  // At least 250 MB/s, which is more than a source can decode.
  constexpr int kWindowBytes = 128 * 1024;
  constexpr uint32_t kMaxRoundTripMicros = 500;
  tcp_info info = {};
  socklen_t size = sizeof(info);
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
      info.tcpi_min_rtt <= kMaxRoundTripMicros) {
    setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &kWindowBytes, sizeof(kWindowBytes));
  }
}

}  // namespace pgbarge::cdc
