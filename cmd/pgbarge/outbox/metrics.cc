#include "cmd/pgbarge/outbox/metrics.h"

#include "cmd/pgbarge/destination_flags.h"
#include "cmd/pgbarge/progress/metrics_server.h"
#include "lib/base/status.h"
#include "lib/outbox/admin.h"

namespace pgbarge::cli {
namespace {

struct OutboxBacklog {
  bool is_known = false;
  int64_t log_bytes = 0;
  outbox::SubscriptionStatus subscription;
};

OutboxBacklog ReadOutboxBacklog(const std::string& database, const std::string& name,
                                const std::stop_token& stop) {
  const outbox::OutboxStatus status =
      outbox::ReadStatus(database, stop).value_or(outbox::OutboxStatus());
  for (const outbox::SubscriptionStatus& one : status.subscriptions) {
    if (one.name == name) return {true, status.log_bytes, one};
  }
  return {};
}

Metrics DispatchMetrics(const outbox::DispatchCounters& counters, const OutboxBacklog& backlog) {
  const auto known = [&](auto value) {
    return backlog.is_known ? static_cast<double>(value) : NAN;
  };
  const outbox::SubscriptionStatus& status = backlog.subscription;
  return {Gauge("pgbarge_outbox_connected", "Whether the last count of the backlog worked.",
                backlog.is_known),
          Gauge("pgbarge_outbox_pending_events", "Events in the log that are not finished.",
                known(status.pending)),
          Gauge("pgbarge_outbox_parked_events", "Events that wait for a retry, or behind one.",
                known(status.parked)),
          Gauge("pgbarge_outbox_dead_events", "Events that have used up their attempts.",
                known(status.dead)),
          Gauge("pgbarge_outbox_lag_seconds", "The age of the oldest pending or parked event.",
                known(absl::ToDoubleSeconds(status.lag))),
          Gauge("pgbarge_outbox_log_bytes", "The size of the event log.", known(backlog.log_bytes)),
          Gauge("pgbarge_outbox_outage_seconds", "How long every attempt has been failing.",
                static_cast<double>(counters.outage_milliseconds) / 1000),
          Counter("pgbarge_outbox_handled_total", "Events that this process has finished.",
                  counters.handled),
          Counter("pgbarge_outbox_failures_total",
                  "Failed attempts, of a command or to reach the destination.",
                  counters.failures + SinkStateOfProcess().failures)};
}

}  // namespace

absl::StatusOr<std::jthread> ServeDispatchMetrics(const std::string& address,
                                                  const std::string& database,
                                                  const outbox::Subscription& subscription) {
  const auto backlog = std::make_shared<Latest<OutboxBacklog>>();
  RETURN_IF_ERROR(ServeMetrics(address, {"subscription", subscription.name},
                               [backlog, counters = subscription.counters] {
                                 return DispatchMetrics(*counters, backlog->Get());
                               }));
  return std::jthread(RepeatSparingly,
                      [backlog, database, name = subscription.name](const std::stop_token& done) {
                        backlog->Set(ReadOutboxBacklog(database, name, done));
                      });
}

}  // namespace pgbarge::cli
