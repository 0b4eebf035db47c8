#include "tests/harness/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/base/big_endian.h"
#include "lib/base/testing.h"
#include "lib/base/wait.h"
#include "tests/harness/http.h"

namespace pgbarge::test {
namespace {

// Accepted sockets inherit the option.
FileDescriptor Socket() {
  FileDescriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  EXPECT_EQ(setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), 0);
  return made;
}

// Appends what has arrived to `bytes`. False at the end.
bool Receive(const FileDescriptor& from, std::string& bytes) {
  std::array<char, 65536> buffer;
  const ssize_t size = recv(from.get(), buffer.data(), buffer.size(), 0);
  if (size > 0) bytes.append(buffer.data(), size);
  return size > 0;
}

bool EndsWithReadyForQuery(absl::string_view bytes) {
  return absl::EndsWith(bytes.substr(0, bytes.size() - 1), absl::string_view("Z\0\0\0\5", 5));
}

}  // namespace

void Proxy::Session::Strike(Fault fault) {
  struck = true;
  if (fault == Fault::kCut || fault == Fault::kCutClient) shutdown(client.get(), SHUT_RDWR);
  if (fault == Fault::kCut || fault == Fault::kCutServer) shutdown(server.get(), SHUT_RDWR);
}

Proxy::Proxy(const Database& database) : database_(database), listener_(Socket()) {
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  EXPECT_EQ(bind(listener_.get(), generic, size), 0);
  EXPECT_EQ(listen(listener_.get(), 8), 0);
  EXPECT_EQ(getsockname(listener_.get(), generic, &size), 0);
  port_ = ntohs(address.sin_port);
  acceptor_ = std::jthread([this](const std::stop_token& stop) {
    while (WaitForEvents(listener_.get(), POLLIN, absl::InfiniteDuration(), stop).ok()) Accept();
  });
}

Proxy::~Proxy() {
  acceptor_ = {};
  Inject(Fault::kCut);
  SetStalled(false);
}

std::string Proxy::Uri() const {
  return absl::StrReplaceAll(database_.Uri(), {{absl::StrCat(":", database_.cluster().port(), "/"),
                                                absl::StrCat(":", port_, "/")}}) +
         "?sslmode=disable&gssencmode=disable";
}

int Proxy::Inject(Fault fault) {
  const MutexLock lock(mutex_);
  int count = 0;
  for (Session& session : sessions_) {
    if (!session.ended && !session.struck) ++count;
    session.Strike(fault);
  }
  return count;
}

void Proxy::SetStalled(bool stalled) {
  const MutexLock lock(mutex_);
  stalled_ = stalled;
  resumed_.notify_all();
}

void Proxy::SetTrap(Trap trap) {
  const MutexLock lock(mutex_);
  sprung_ = false;
  trap_ = std::move(trap);
}

void Proxy::Accept() {
  FileDescriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  FileDescriptor server = Socket();
  const sockaddr_in address = Loopback(database_.cluster().port());
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return;  // The server is down.
  }
  const MutexLock lock(mutex_);
  sessions_.remove_if([](const Session& session) { return session.ended.load(); });
  Session& session = sessions_.emplace_back();
  session.client = std::move(client);
  session.server = std::move(server);
  session.thread = std::jthread([this, &session] {
    std::jthread replies([&] { RelayReplies(session); });
    RelayRequests(session);
    replies.join();
    session.ended = true;
  });
}

void Proxy::RelayRequests(Session& session) {
  // The start-up message alone has no tag, so it is given one.
  std::string input = "?";
  for (size_t start = 1; Receive(session.client, input);) {
    size_t end = 0;
    std::optional<Fault> fault;
    while (!fault && input.size() >= end + 5) {
      const size_t size = size_t{1} + LoadBigEndian<uint32_t>(&input[end + 1]);
      if (input.size() < end + size) break;
      fault = Inspect(session, absl::MakeSpan(&input[end], size));
      if (!fault) end += size;
    }
    if (end > 0) {
      Pass(session, session.server, absl::string_view(input).substr(start, end - start));
      input.erase(0, end);
      start = 0;
    }
    if (fault) {
      session.Strike(*fault);
      sprung_ = true;
    }
  }
  if (!session.struck) shutdown(session.server.get(), SHUT_WR);
}

void Proxy::RelayReplies(Session& session) {
  for (std::string bytes; Receive(session.server, bytes);) {
    session.awaits_reply = false;
    MutexLock lock(mutex_);
    if (session.drops_replies) {
      bytes.clear();
    } else if (!session.after_reply) {
      lock.unlock();
      Pass(session, session.client, std::exchange(bytes, {}));
    } else if (EndsWithReadyForQuery(bytes)) {
      session.Strike(*std::exchange(session.after_reply, std::nullopt));
      sprung_ = true;
    }
  }
  if (!session.struck) session.Strike(Fault::kCut);
}

std::optional<Proxy::Fault> Proxy::Inspect(Session& session, absl::Span<char> bytes) {
  const absl::string_view message(bytes.data(), bytes.size());
  if (session.struck) return std::nullopt;
  // Query, Sync, and CopyDone.
  if (absl::StrContains("QSc", message[0]) && !session.awaits_reply.exchange(true)) ++round_trips_;
  if (absl::StrContains("QP", message[0])) ++parses_;
  // A batch binds a prepared statement.
  if (absl::StrContains("QB", message[0]) && absl::StrContains(message.substr(0, 24), "COMMIT")) {
    ++commits_;
  }

  const MutexLock lock(mutex_);
  if (!trap_ || !absl::StrContains(message, trap_->text) || trap_->skip-- > 0) return std::nullopt;
  const Trap trap = *std::exchange(trap_, std::nullopt);
  if (trap.when == Trap::When::kBefore) return trap.fault;
  if (trap.when == Trap::When::kGarbled) {
    ++bytes[message.find(trap.text)];
    sprung_ = true;
  } else if (trap.when == Trap::When::kUnanswered) {
    session.drops_replies = sprung_ = true;
  } else {
    session.after_reply = trap.fault;
  }
  return std::nullopt;
}

void Proxy::Pass(const Session& session, const FileDescriptor& to, absl::string_view bytes) {
  {
    MutexLock lock(mutex_);
    resumed_.wait(lock, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !stalled_; });
  }
  // If the peer is gone, the thread that reads from it finds out.
  if (!session.struck) send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace pgbarge::test
