#include "tests/outbox/fixture.h"

#include "absl/strings/str_format.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::test {

Client::Client(const std::string& uri) : connection_(PQconnectdb(uri.c_str())) {
  if (PQstatus(get()) != CONNECTION_OK) Must(pg::ConnectionError(get()));
}

void Client::Sql(const std::string& sql) const {
  const pg::Result result(PQexec(get(), sql.c_str()));
  if (result.status() == PGRES_FATAL_ERROR) Must(pg::ResultError(result.get()));
}

void Journal::Add(const std::string& entry) {
  const MutexLock lock(mutex_);
  entries_.push_back(entry);
}

Strings Journal::Entries() const {
  const MutexLock lock(mutex_);
  return entries_;
}

size_t Journal::size() const {
  const MutexLock lock(mutex_);
  return entries_.size();
}

void Journal::WaitFor(size_t count) const {
  WaitUntil(absl::StrCat(count, " deliveries"), [&] { return size() >= count; });
}

outbox::Handler Journal::Handler(outbox::Handler decide) {
  return [this, decide = std::move(decide)](const Event& event, const std::stop_token& stop) {
    absl::Status status = decide ? decide(event, stop) : absl::OkStatus();
    if (status.ok()) Add(event.payload);
    return status;
  };
}

Dispatcher::Dispatcher(const outbox::DispatcherOptions& options,
                       const std::vector<Subscription>& served)
    : thread_([this, options, served](const std::stop_token& stop) {
        status_ = outbox::Dispatch(options, served, stop);
        has_ended_ = true;
      }) {}

Dispatcher::~Dispatcher() {
  thread_.request_stop();
  thread_.join();
  EXPECT_TRUE(is_reported_ || status_.ok()) << status_;
}

absl::Status Dispatcher::Wait() {
  WaitUntil("the dispatcher to end", [this] { return has_ended_.load(); });
  is_reported_ = true;
  return status_;
}

absl::Status Dispatcher::Stop() {
  thread_.request_stop();
  return Wait();
}

Subscription Billing(decltype(Subscription::handler) handler) {
  return {.name = "billing",
          .topic = "orders",
          .handler = std::move(handler),
          .first_retry_delay = absl::Milliseconds(2),
          .longest_retry_delay = absl::Milliseconds(20)};
}

Outbox::Outbox(sandbox::Cluster& cluster, const std::string& options) : database(cluster, options) {
  Must(outbox::Install({.database = database.Uri()}));
}

void Outbox::Publish(const std::string& payload, const std::string& key) {
  database.Sql(absl::StrFormat("SELECT pgbarge_outbox.publish('orders', %s, %s)",
                               pg::QuoteLiteral(payload), pg::QuoteLiteral(key)));
}

void Outbox::PublishNumbers(int first, int last, const std::string& key) {
  database.Sql(
      absl::StrFormat(R"(SELECT count(pgbarge_outbox.publish('orders', n::text, (%s)::text))
                                  FROM generate_series(%d, %d) n)",
                      key, first, last));
}

outbox::DispatcherOptions Outbox::Options() const {
  return {.database = database.Uri(), .poll_interval = absl::Milliseconds(20)};
}

void Outbox::Drain(const Subscription& subscription) const {
  outbox::DispatcherOptions options = Options();
  options.drain = true;
  Must(Dispatcher(options, {subscription}).Wait());
}

outbox::SubscriptionStatus Outbox::Status(const std::string& subscription) const {
  for (const auto& one : Must(outbox::ReadStatus(database.Uri())).subscriptions) {
    if (one.name == subscription) return one;
  }
  return {};
}

std::vector<outbox::DeadLetter> Outbox::Dead() const {
  std::vector<outbox::DeadLetter> letters;
  Must(outbox::ListDead(database.Uri(), "", [&](const outbox::DeadLetter& letter) {
    letters.push_back(letter);
    return absl::OkStatus();
  }));
  return letters;
}

void Outbox::WaitUntilFinished() const {
  WaitUntil("all to be finished", [this] {
    const outbox::SubscriptionStatus status = Status();
    return !status.name.empty() && status.pending == 0 && status.parked == 0;
  });
}

}  // namespace pgbarge::test
