#include "tests/counting_proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/base/big_endian.h"
#include "lib/base/testing.h"
#include "lib/base/wait.h"

namespace pgbarge::test {
namespace {

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Accepted sockets inherit the option.
FileDescriptor Socket() {
  FileDescriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  EXPECT_EQ(setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), 0);
  return made;
}

// Passes on what `from` sends, until it ends. Shows it to `observe` first.
template <typename Observer>
void Relay(int from, int to, const Observer& observe) {
  std::array<char, 65536> bytes;
  while (true) {
    const ssize_t size = recv(from, bytes.data(), bytes.size(), 0);
    if (size <= 0) break;
    observe(absl::string_view(bytes.data(), size));
    if (send(to, bytes.data(), size, MSG_NOSIGNAL) != size) break;
  }
  shutdown(to, SHUT_RDWR);
}

}  // namespace

CountingProxy::CountingProxy(const sandbox::Cluster& cluster)
    : cluster_(cluster), listener_(Socket()) {
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  EXPECT_EQ(bind(listener_.get(), generic, size), 0);
  EXPECT_EQ(listen(listener_.get(), 8), 0);
  EXPECT_EQ(getsockname(listener_.get(), generic, &size), 0);
  port_ = ntohs(address.sin_port);
  acceptor_ = std::jthread([this](const std::stop_token& stop) {
    while (WaitForEvents(listener_.get(), POLLIN, absl::InfiniteDuration(), stop).ok()) {
      sessions_.emplace_back(
          [this, client = FileDescriptor(
                     accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))] { Serve(client); });
    }
  });
}

std::string CountingProxy::Uri(const std::string& database) const {
  return absl::StrReplaceAll(cluster_.Uri(database), {{absl::StrCat(":", cluster_.port(), "/"),
                                                       absl::StrCat(":", port_, "/")}}) +
         "?sslmode=disable&gssencmode=disable";
}

void CountingProxy::Serve(const FileDescriptor& client) {
  const FileDescriptor server = Socket();
  const sockaddr_in address = Loopback(cluster_.port());
  ASSERT_EQ(connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  const std::jthread replies(
      [&] { Relay(server.get(), client.get(), [](absl::string_view /*bytes*/) {}); });
  // The start-up message alone has no tag, so it is given one.
  std::string input = "?";
  Relay(client.get(), server.get(), [&](absl::string_view bytes) {
    absl::StrAppend(&input, bytes);
    Count(input);
  });
}

void CountingProxy::Count(std::string& input) {
  absl::string_view rest = input;
  while (rest.size() >= 5 && rest.size() > LoadBigEndian<uint32_t>(&rest[1])) {
    // Query, Sync, and CopyDone.
    if (absl::StrContains("QSc", rest[0])) ++round_trips_;
    if (rest[0] == 'Q' && absl::StartsWith(rest.substr(5), "COMMIT")) ++commits_;
    rest.remove_prefix(1 + LoadBigEndian<uint32_t>(&rest[1]));
  }
  input.erase(0, input.size() - rest.size());
}

}  // namespace pgbarge::test
