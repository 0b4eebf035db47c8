#include "bench/outbox/workloads.h"

#include <atomic>
#include <future>
#include <random>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "bench/outbox/plain_client.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/install.h"
#include "lib/outbox/publisher.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::bench {
namespace {

constexpr int kKeys = 1000;

// 240 bytes that start with `number`.
std::string Payload(int64_t number) {
  return absl::StrFormat(R"([%10d,{"note":"%s"}])", number, std::string(216, 'x'));
}

absl::StatusOr<pg::Connection> Prepare(const OutboxSetup& setup, Implementation& implementation) {
  ASSIGN_OR_RETURN(pg::Connection admin, sandbox::CreateDatabase(setup.cluster, setup.database));
  RETURN_IF_ERROR(implementation.Install(setup.cluster.Uri(setup.database)));
  return admin;
}

struct Reading {
  absl::Time time;
  int64_t events = 0;
  int64_t wal = 0;
};

absl::StatusOr<Reading> Read(pg::Connection& admin, const std::atomic<int64_t>& events) {
  ASSIGN_OR_RETURN(const pg::Result wal,
                   admin.Execute("SELECT pg_current_wal_insert_lsn() - '0/0'"));
  return Reading{MonotonicNow(), events, wal.front().Int(0)};
}

Figures RateAndWal(const Reading& first, const Reading& last) {
  const auto events = static_cast<double>(last.events - first.events);
  return std::vector{events / absl::ToDoubleSeconds(last.time - first.time),
                     static_cast<double>(last.wal - first.wal) / events};
}

Figures PublishFlatOut(absl::Duration time, pg::Connection& admin,
                       const std::vector<Implementation::Publish>& connections) {
  std::atomic<int64_t> events = 0;
  std::atomic<size_t> next = 0;
  const std::stop_source stop;
  auto publishing = std::async(std::launch::async, [&] {
    return RunInParallel(connections.size(), stop.get_token(), [&](const std::stop_token& done) {
      const Implementation::Publish& publish = connections[next++];
      const std::string payload = Payload(0);
      absl::Status status;
      while (status.ok() && !done.stop_requested()) {
        status = publish(absl::StrCat("order-", ++events % kKeys), payload);
      }
      return status;
    });
  });
  absl::SleepFor(absl::Milliseconds(30));  // For the threads to start.
  const absl::StatusOr<Reading> first = Read(admin, events);
  absl::SleepFor(time);
  const absl::StatusOr<Reading> last = Read(admin, events);
  stop.request_stop();
  for (const absl::Status& status : {publishing.get(), first.status(), last.status()}) {
    RETURN_IF_ERROR(status);
  }
  return RateAndWal(*first, *last);
}

// `publishers` own all that they need.
absl::StatusOr<Sampler> WarmUp(const OutboxSetup& setup, pg::Connection connection,
                               const std::vector<Implementation::Publish>& publishers) {
  const auto admin = std::make_shared<pg::Connection>(std::move(connection));
  RETURN_IF_ERROR(PublishFlatOut(absl::Seconds(1), *admin, publishers).status());
  return [=, time = setup.time] { return PublishFlatOut(time, *admin, publishers); };
}

absl::Status Fill(pg::Connection& admin, const Implementation& implementation,
                  const EventBacklog& backlog) {
  const auto bulk = [&](int first, int last) {
    return implementation.BulkSql(absl::StrFormat(
        "(SELECT %s AS key, '%s' AS payload FROM generate_series(%d, %d) n) rows",
        backlog.is_keyed
            ? absl::StrCat("'order-' || n % ", backlog.has_new_keys ? backlog.events : kKeys)
            : "NULL::text",
        Payload(0), first, last));
  };
  constexpr int kPerTransaction = 1000;
  for (int done = 0; done < backlog.events; done += kPerTransaction) {
    RETURN_IF_ERROR(admin.Run(bulk(done + 1, std::min(done + kPerTransaction, backlog.events))));
    if (!backlog.has_long_transaction) continue;
    RETURN_IF_ERROR(admin.Run(absl::StrCat("BEGIN;", bulk(0, 0), "; ROLLBACK")));
  }
  return admin.Run("VACUUM ANALYZE");
}

}  // namespace

absl::StatusOr<Sampler> StartPublishing(const OutboxSetup& setup,
                                        const std::shared_ptr<Implementation>& implementation,
                                        int connections, bool has_new_keys) {
  const auto serial = std::make_shared<std::atomic<int64_t>>();
  ASSIGN_OR_RETURN(pg::Connection admin, Prepare(setup, *implementation));
  std::vector<Implementation::Publish> publishers(connections);
  for (Implementation::Publish& publisher : publishers) {
    ASSIGN_OR_RETURN(const Implementation::Publish publish, implementation->Connect());
    publisher = [implementation, publish, serial, has_new_keys](const std::string& key,
                                                                const std::string& payload) {
      return publish(has_new_keys ? absl::StrCat("order-", ++*serial) : key, payload);
    };
  }
  return WarmUp(setup, std::move(admin), publishers);
}

Figures MeasureDispatching(const OutboxSetup& setup, Implementation& implementation,
                           const EventBacklog& backlog) {
  ASSIGN_OR_RETURN(pg::Connection admin, Prepare(setup, implementation));
  ASSIGN_OR_RETURN(pg::Connection old,
                   pg::Connection::Open({.connection_string = setup.cluster.Uri(setup.database)}));
  if (backlog.has_long_transaction) {
    RETURN_IF_ERROR(old.Run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()"));
  }
  RETURN_IF_ERROR(Fill(admin, implementation, backlog));

  std::atomic<int64_t> events = 0;
  ASSIGN_OR_RETURN(Reading first, Read(admin, events));
  const Timeout timeout(setup.time);
  const std::stop_source stop;
  absl::Time end;
  int64_t handled = 0;
  const std::stop_callback on_timeout(timeout.token(), [&] { stop.request_stop(); });
  const std::stop_callback on_stop(stop.get_token(), [&] {
    end = MonotonicNow();
    handled = events;
  });
  RETURN_IF_ERROR(implementation.Dispatch(
      [&](absl::string_view /*payload*/) {
        const int64_t count = ++events;
        if (count == 1) first.time = MonotonicNow();
        if (count == backlog.events) stop.request_stop();
      },
      stop.get_token()));
  ASSIGN_OR_RETURN(const Reading last, Read(admin, events));
  return RateAndWal(first, {end, handled, last.wal});
}

Figures MeasureLatency(const OutboxSetup& setup, Implementation& implementation,
                       int events_per_second) {
  RETURN_IF_ERROR(Prepare(setup, implementation).status());
  ASSIGN_OR_RETURN(const Implementation::Publish publish, implementation.Connect());
  const auto count = static_cast<size_t>(absl::ToDoubleSeconds(setup.time) * events_per_second) + 1;
  std::vector<absl::Time> committed(count);
  std::vector<absl::Time> handled(count, absl::InfiniteFuture());
  std::atomic<size_t> events = 0;
  const std::stop_source stop;
  auto dispatching = std::async(std::launch::async, [&] {
    return implementation.Dispatch(
        [&](absl::string_view payload) {
          handled[std::stoul(std::string(payload.substr(1, 10)))] = MonotonicNow();
          if (++events == count) stop.request_stop();
        },
        stop.get_token());
  });
  absl::SleepFor(absl::Milliseconds(700));  // For the dispatcher to connect.
  std::mt19937 random;
  std::exponential_distribution<double> gap(events_per_second);
  absl::Time due = MonotonicNow();
  absl::Status status;
  for (size_t i = 0; i < count && status.ok(); ++i) {
    absl::SleepFor((due += absl::Seconds(gap(random))) - MonotonicNow());
    status = publish(absl::StrCat("order-", i % kKeys), Payload(static_cast<int64_t>(i)));
    committed[i] = MonotonicNow();
  }
  if (!status.ok()) stop.request_stop();
  status.Update(dispatching.get());
  RETURN_IF_ERROR(status);
  std::vector<double> latencies(count);
  for (size_t i = 0; i < count; ++i) {
    latencies[i] = absl::ToDoubleMilliseconds(handled[i] - committed[i]);
  }
  absl::c_sort(latencies);
  return std::vector{latencies[count / 2], latencies[count * 99 / 100]};
}

absl::StatusOr<Sampler> StartNotifying(const OutboxSetup& setup, Notify notify, int listeners) {
  const std::string database = setup.cluster.Uri(setup.database);
  ASSIGN_OR_RETURN(pg::Connection admin, sandbox::CreateDatabase(setup.cluster, setup.database));
  RETURN_IF_ERROR(outbox::Install({.database = database}));
  const auto threads = std::make_shared<std::vector<std::jthread>>(listeners);
  for (std::jthread& thread : *threads) {
    ASSIGN_OR_RETURN(const auto client, PlainClient::Open(database));
    RETURN_IF_ERROR(client->Run("LISTEN pgbarge_outbox").status());
    thread = std::jthread([client](const std::stop_token& stop) { client->Listen([] {}, stop); });
  }
  const auto notifier = std::make_shared<outbox::Publisher>(
      outbox::PublisherOptions{.database = database, .notify = notify == Notify::kCoalesced});
  const char* sql =
      notify == Notify::kInEachTransaction
          ? "SELECT pgbarge_outbox.publish('orders', $2, $1), pg_notify('pgbarge_outbox', '')"
          : "SELECT pgbarge_outbox.publish('orders', $2, $1)";
  std::vector<Implementation::Publish> publishers(32);
  for (Implementation::Publish& publisher : publishers) {
    ASSIGN_OR_RETURN(const auto client, PlainClient::Open(database));
    publisher = [sql, client, notifier, threads](const std::string& key,
                                                 const std::string& payload) {
      absl::Status status = client->Run(sql, {key.c_str(), payload.c_str()}).status();
      notifier->Committed();
      return status;
    };
  }
  return WarmUp(setup, std::move(admin), publishers);
}

}  // namespace pgbarge::bench
