#include "tests/support/delay_proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cerrno>
#include <deque>
#include <future>
#include <list>
#include <vector>

#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::support {
namespace {

// Waking for each packet would take a core from the servers, so a busy link is read this often.
constexpr absl::Duration kTick = absl::Milliseconds(1);
constexpr size_t kMaxRead = kMiB;

struct Parcel {
  absl::Time due;
  std::string bytes;
};

// Returns when either end has closed, and all that came before is delivered.
void Relay(int from, int to, absl::Duration delay, const std::stop_token& stop) {
  std::deque<Parcel> parcels;
  size_t in_flight = 0;
  std::vector<char> buffer(kMaxRead);
  for (bool is_open = true; (is_open || !parcels.empty()) && !stop.stop_requested();) {
    for (; !parcels.empty() && parcels.front().due <= MonotonicNow(); parcels.pop_front()) {
      const std::string& bytes = parcels.front().bytes;
      if (send(to, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) return;
      in_flight -= bytes.size();
    }
    const absl::Duration idle = parcels.empty() ? absl::Hours(1) : parcels[0].due - MonotonicNow();
    if (!is_open || in_flight >= DelayProxy::kMaxBytesInFlight) {
      Sleep(parcels.empty() ? absl::ZeroDuration() : idle, stop).IgnoreError();
    } else if (WaitForEvents(from, POLLIN, idle, stop).value_or(false)) {
      const ssize_t size = recv(from, buffer.data(), buffer.size(), 0);
      is_open = size > 0;
      if (!is_open) continue;
      parcels.push_back({MonotonicNow() + delay, std::string(buffer.data(), size)});
      in_flight += size;
      if (size < std::ssize(buffer)) Sleep(std::min(kTick, delay), stop).IgnoreError();
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<DelayProxy>> DelayProxy::Start(int socket,
                                                              absl::Duration round_trip) {
  std::unique_ptr<DelayProxy> proxy(new DelayProxy(round_trip));
  proxy->listener_ = FileDescriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int listener = proxy->listener_.get();
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (getpeername(socket, reinterpret_cast<sockaddr*>(&proxy->server_), &proxy->server_size_) !=
          0 ||
      bind(listener, generic, size) != 0 || getsockname(listener, generic, &size) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    return SystemError(errno, "could not start the delaying proxy");
  }
  // The server would take whoever connects to the proxy for this process's user.
  if (proxy->server_.ss_family == AF_UNIX) {
    return Refusal("a round trip cannot be put before a Unix socket",
                   "Give the server's TCP address.");
  }
  proxy->port_ = ntohs(address.sin_port);
  proxy->acceptor_ =
      std::jthread([&self = *proxy](const std::stop_token& stop) { self.Accept(stop); });
  return proxy;
}

void DelayProxy::Accept(const std::stop_token& stop) const {
  std::list<std::future<void>> sessions;
  while (!stop.stop_requested()) {
    if (!WaitForEvents(listener_.get(), POLLIN, absl::Hours(1), stop).value_or(false)) continue;
    FileDescriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    sessions.remove_if([](const std::future<void>& session) {
      return session.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    sessions.push_back(std::async(
        std::launch::async, [this, stop, client = std::move(client)] { Serve(client, stop); }));
  }
}

void DelayProxy::Serve(const FileDescriptor& client, const std::stop_token& stop) const {
  const FileDescriptor server(socket(server_.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (Sleep(round_trip_, stop).ok() &&
      connect(server.get(), reinterpret_cast<const sockaddr*>(&server_), server_size_) == 0) {
    const auto hang_up = [&] {
      shutdown(client.get(), SHUT_RDWR);
      shutdown(server.get(), SHUT_RDWR);
    };
    const std::stop_callback at_stop(stop, hang_up);
    const auto relay = [&](const FileDescriptor& from, const FileDescriptor& to) {
      const int on = 1;
      setsockopt(to.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      Relay(from.get(), to.get(), round_trip_ / 2, stop);
      hang_up();
    };
    const std::jthread replies([&] { relay(server, client); });
    relay(client, server);
  }
  shutdown(client.get(), SHUT_RDWR);
}

}  // namespace pgbarge::support
