// A TCP proxy that injects network faults between pgbarge and a test database.
#ifndef PGBARGE_TESTS_HARNESS_PROXY_H_
#define PGBARGE_TESTS_HARNESS_PROXY_H_

#include <atomic>
#include <condition_variable>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/mutex.h"
#include "tests/harness/database.h"

namespace pgbarge::test {

// Forwards a loopback port to a database. It counts round trips, and breaks connections on request.
class Proxy {
 public:
  // The last three last for good. TCP cannot notice them, as the proxy keeps acknowledging.
  enum class Fault {
    kCut,        // Both ends see the connection close.
    kBlackHole,  // Neither does, and nothing passes.
    kCutClient,  // Half-open: the server's session lives on.
    kCutServer,  // Half-open: the client hears nothing more.
  };

  // Injects a fault into the one connection on which the client next sends a message with `text` in
  // it.
  struct Trap {
    enum class When {
      kBefore,      // The server never gets that message.
      kAfter,       // The server has done the work, and the client never hears of it.
      kGarbled,     // The server gets that message with the first letter of `text` changed.
      kUnanswered,  // The server gets that and all later messages, and no reply passes any more.
    };
    std::string text;
    When when = When::kBefore;
    Fault fault = Fault::kBlackHole;
    int skip = 0;  // Lets this many such messages pass first.
  };

  // How the report starts in which a replication client confirms a position.
  static constexpr absl::string_view kStatusUpdate{"d\0\0\0\x26r", 6};

  explicit Proxy(const Database& database);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  std::string Uri() const;
  // The number of messages that ask for a reply, less those sent while an earlier one had none.
  int round_trips() const { return round_trips_; }
  int commits() const { return commits_; }
  int parses() const { return parses_; }

  // Injects `fault` into all open connections, and returns their number. New connections work.
  int Inject(Fault fault);
  // Holds back all bytes, of new connections too, and loses none.
  void SetStalled(bool stalled);
  void SetTrap(Trap trap);
  bool HasSprung() const { return sprung_; }

 private:
  struct Session {
    void Strike(Fault fault);

    FileDescriptor client;
    FileDescriptor server;
    std::atomic<bool> struck = false;
    std::atomic<bool> ended = false;
    std::atomic<bool> awaits_reply = false;
    bool drops_replies = false;        // Guarded by `mutex_`.
    std::optional<Fault> after_reply;  // Guarded by `mutex_`.
    std::jthread thread;
  };

  void Accept();
  void RelayRequests(Session& session);
  void RelayReplies(Session& session);
  // Counts a message, and returns the fault that must strike before it is passed on.
  std::optional<Fault> Inspect(Session& session, absl::Span<char> bytes);
  void Pass(const Session& session, const FileDescriptor& to, absl::string_view bytes);

  const Database& database_;
  FileDescriptor listener_;
  int port_ = 0;
  std::atomic<int> round_trips_ = 0;
  std::atomic<int> commits_ = 0;
  std::atomic<int> parses_ = 0;
  std::atomic<bool> sprung_ = false;

  Mutex mutex_;
  std::condition_variable resumed_;
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<Trap> trap_ ABSL_GUARDED_BY(mutex_);
  std::list<Session> sessions_ ABSL_GUARDED_BY(mutex_);
  std::jthread acceptor_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_PROXY_H_
