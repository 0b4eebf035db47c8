#include "lib/outbox/dispatcher.h"

#include <atomic>
#include <deque>
#include <set>
#include <thread>

#include "absl/strings/str_format.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/outbox/db/schema.h"
#include "lib/outbox/dispatch/listener.h"
#include "lib/outbox/dispatch/worker.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::outbox {
namespace {

absl::Status Require(bool holds, absl::string_view rule) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

absl::Status CheckSettings(const Subscription& subscription) {
  constexpr int kMaxConcurrency = 1024;
  RETURN_IF_ERROR(CheckTopics(subscription.topic));
  RETURN_IF_ERROR(Require(subscription.counters != nullptr, "it has no counters"));
  RETURN_IF_ERROR(Require(
      std::visit([](const auto& handler) { return handler != nullptr; }, subscription.handler),
      "it has no handler"));
  RETURN_IF_ERROR(
      Require(subscription.concurrency >= 1 && subscription.concurrency <= kMaxConcurrency,
              "the concurrency must be from 1 to 1024"));
  RETURN_IF_ERROR(Require(subscription.batch_size >= 1, "the batch size must be at least 1"));
  RETURN_IF_ERROR(Require(subscription.max_attempts >= 1, "it must allow at least 1 attempt"));
  RETURN_IF_ERROR(Require(subscription.handler_timeout > absl::ZeroDuration(),
                          "the handler's timeout must be positive"));
  return Require(subscription.first_retry_delay >= absl::ZeroDuration() &&
                     subscription.longest_retry_delay >= absl::ZeroDuration(),
                 "a retry delay cannot be negative");
}

absl::Status Check(const DispatcherOptions& options,
                   const std::vector<Subscription>& subscriptions) {
  RETURN_IF_ERROR(pg::CheckConnectionString(options.listen_database));
  RETURN_IF_ERROR(
      Require(options.lease >= absl::Milliseconds(500), "the lease must be at least 500ms"));
  RETURN_IF_ERROR(Require(options.poll_interval >= absl::Milliseconds(1),
                          "the poll interval must be at least 1ms"));
  RETURN_IF_ERROR(Require(options.shutdown_timeout >= absl::ZeroDuration(),
                          "the shutdown timeout cannot be negative"));
  RETURN_IF_ERROR(Require(!subscriptions.empty(), "there is no subscription to serve"));
  std::set<std::string> names;
  for (const Subscription& subscription : subscriptions) {
    RETURN_IF_ERROR(CheckName("subscription's name", subscription.name));
    absl::Status status = CheckSettings(subscription);
    status.Update(Require(names.insert(subscription.name).second, "it is given twice"));
    RETURN_IF_ERROR(Annotate(status, absl::StrFormat("subscription \"%s\"", subscription.name)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Dispatch(const DispatcherOptions& options,
                      const std::vector<Subscription>& subscriptions, const std::stop_token& stop) {
  RETURN_IF_ERROR(Check(options, subscriptions));
  const Endpoint endpoint(options.database, options.prepared_statements);
  RecordedAttemptQueue recorded_attempts;
  std::deque<Worker> workers;
  for (const Subscription& one : subscriptions)
    workers.emplace_back(options, endpoint, one, recorded_attempts);

  const auto wake = [&] {
    for (Worker& worker : workers) worker.Wake();
  };
  const std::jthread listener([&](const std::stop_token& done) {
    if (options.listen) Listen(options, wake, done);
  });
  std::atomic<size_t> next = 0;
  return RunInParallel(workers.size(), stop,
                       [&](const std::stop_token& token) { return workers[next++].Run(token); });
}

}  // namespace pgbarge::outbox
