// An outbox for tests. Every function here fails the running test on an error.
#ifndef PGBARGE_TESTS_OUTBOX_FIXTURE_H_
#define PGBARGE_TESTS_OUTBOX_FIXTURE_H_

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "lib/base/mutex.h"
#include "lib/outbox/admin.h"
#include "lib/outbox/dispatcher.h"
#include "lib/outbox/install.h"
#include "lib/outbox/publisher.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test {

using outbox::Event;
using outbox::Subscription;
using Strings = std::vector<std::string>;

// An application's own libpq connection.
class Client {
 public:
  explicit Client(const std::string& uri);

  PGconn* get() const { return connection_.get(); }
  void Sql(const std::string& sql) const;

 private:
  pg::Handle connection_;
};

// The payloads that handlers have handled, in order. Any thread may use it.
class Journal {
 public:
  void Add(const std::string& entry);
  Strings Entries() const;
  size_t size() const;
  void WaitFor(size_t count) const;
  // A handler that adds each payload for which `decide`, if given, returns OK.
  outbox::Handler Handler(outbox::Handler decide = nullptr);

 private:
  mutable Mutex mutex_;
  Strings entries_ ABSL_GUARDED_BY(mutex_);
};

// outbox::Dispatch() on a thread, stopped with this object.
class Dispatcher {
 public:
  Dispatcher(const outbox::DispatcherOptions& options, const std::vector<Subscription>& served);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  absl::Status Wait();
  absl::Status Stop();

 private:
  absl::Status status_;
  std::atomic<bool> has_ended_ = false;
  bool is_reported_ = false;
  std::jthread thread_;
};

// Subscription "billing" to topic "orders", with short delays.
Subscription Billing(decltype(Subscription::handler) handler);

// Matches a StatusOr's or Status's code, and each of the texts in its message.
template <typename... Texts>
auto Refused(absl::StatusCode code, const Texts&... texts) {
  return ::testing::AllOf(StatusIs(code, texts)...);
}

// A database with the outbox installed.
class Outbox {
 public:
  explicit Outbox(sandbox::Cluster& cluster = TargetCluster(), const std::string& options = "");

  // Publishes to topic "orders", from SQL.
  void Publish(const std::string& payload, const std::string& key = "");
  // Publishes payloads `first` to `last` in one transaction. `key` is an expression of that number,
  // n.
  void PublishNumbers(int first, int last, const std::string& key = "NULL");
  // With short delays.
  outbox::DispatcherOptions Options() const;
  void Drain(const Subscription& subscription) const;
  outbox::SubscriptionStatus Status(const std::string& subscription = "billing") const;
  std::vector<outbox::DeadLetter> Dead() const;
  void WaitUntilFinished() const;

  Database database;
};

class OutboxTest : public ::testing::Test, public Outbox {};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_OUTBOX_FIXTURE_H_
