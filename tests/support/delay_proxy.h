// A TCP proxy that adds network latency.
#ifndef PGBARGE_TESTS_SUPPORT_DELAY_PROXY_H_
#define PGBARGE_TESTS_SUPPORT_DELAY_PROXY_H_

#include <sys/socket.h>

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/byte_size.h"
#include "lib/base/file_descriptor.h"

namespace pgbarge::support {

// Makes a server seem far away, from a port on loopback. Each byte is held for half the round trip,
// and a new connection for a whole one, as TCP's handshake would be. Nothing is lost, and each
// direction carries up to kMaxBytesInFlight per half round trip.
class DelayProxy {
 public:
  static constexpr size_t kMaxBytesInFlight = 16 * kMiB;

  // Starts a proxy to the server that the TCP `socket` is connected to.
  static absl::StatusOr<std::unique_ptr<DelayProxy>> Start(int socket, absl::Duration round_trip);

  int port() const { return port_; }

 private:
  explicit DelayProxy(absl::Duration round_trip) : round_trip_(round_trip) {}
  void Accept(const std::stop_token& stop) const;
  void Serve(const FileDescriptor& client, const std::stop_token& stop) const;

  absl::Duration round_trip_;
  sockaddr_storage server_ = {};
  socklen_t server_size_ = sizeof(server_);
  FileDescriptor listener_;
  int port_ = 0;
  std::jthread acceptor_;
};

}  // namespace pgbarge::support

#endif  // PGBARGE_TESTS_SUPPORT_DELAY_PROXY_H_
