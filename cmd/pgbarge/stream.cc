#include <thread>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/destination_flags.h"
#include "cmd/pgbarge/progress/metrics_server.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/stream_flags.h"
#include "lib/base/status.h"

namespace pgbarge::cli {
namespace {

struct StreamMetrics {
  Metrics Collect() const {
    const cdc::ConsumerStatus now = status.Get();
    const sinks::SinkState& sink = SinkStateOfProcess();
    const int64_t oldest = counters.oldest_commit_micros;
    const uint64_t acknowledged = sink.acknowledged;
    Metrics metrics = {
        Gauge("pgbarge_lag_bytes", "WAL of the source that is not yet confirmed.", now.lag_bytes),
        Gauge("pgbarge_lag_seconds",
              "The age of the oldest commit that the destination has been sent and has not "
              "acknowledged.",
              oldest == 0 ? 0
                          : std::max(0.0, absl::ToDoubleSeconds(absl::Now() -
                                                                absl::FromUnixMicros(oldest)))),
        Gauge("pgbarge_connected", "0 while waiting to connect to the source.",
              counters.connected.load()),
        Counter("pgbarge_rows_total", "Changes and existing rows read.", sink.changes),
        Counter("pgbarge_transactions_total", "Source transactions read.", counters.transactions),
        Counter("pgbarge_reconnects_total", "Attempts to go on after losing the source.",
                counters.reconnects),
        Gauge("pgbarge_spill_bytes", "Buffered changes on disk.", counters.spill_bytes.load()),
        Counter("pgbarge_messages_total", "Messages that the destination has acknowledged.",
                acknowledged),
        Gauge("pgbarge_messages_in_flight", "Those that it has yet to acknowledge.",
              sink.sent - acknowledged),
        Counter("pgbarge_destination_failures_total",
                "Attempts to reach the destination that have failed.", sink.failures),
        Gauge("pgbarge_tables_pending", "Tables whose existing rows have yet to be sent.",
              now.pending_tables.size()),
        Counter("pgbarge_tables_synced_total", "Tables whose existing rows have been sent.",
                counters.tables_synced)};
    absl::c_move(SlotMetrics(now.retained_wal_bytes, now.safe_wal_bytes, now.findings,
                             absl::c_count_if(now.findings, EndangersStream)),
                 std::back_inserter(metrics));
    return metrics;
  }

  cdc::Counters counters;
  Latest<cdc::ConsumerStatus> status;
};

absl::Status RunStream(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(cdc::ConsumeOptions options, ConsumeOptionsFromFlags());
  ASSIGN_OR_RETURN(const sinks::SinkOptions sink, SinkOptionsFromFlags());
  std::jthread watch;
  if (!FLAGS_metrics_listen.empty()) {
    const auto metrics = std::make_shared<StreamMetrics>();
    RETURN_IF_ERROR(Annotate(ServeMetrics(FLAGS_metrics_listen, {"slot", options.slot},
                                          [metrics] { return metrics->Collect(); }),
                             "--metrics-listen"));
    options.counters = &metrics->counters;
    watch = std::jthread(RepeatSparingly, [options, metrics](const std::stop_token& done) {
      const absl::StatusOr<cdc::ConsumerStatus> status =
          cdc::Inspect(options, absl::ZeroDuration(), done);
      if (status.ok()) metrics->status.Set(*status);
    });
  }
  return sinks::StreamTo(options, sink, stop);
}

}  // namespace

Command StreamCommand() {
  return {.name = "stream",
          .headline = "Sends a database's changes to Kafka, NATS, a webhook or a file.",
          .summary =
              "Sets up the publication and the slot if they are missing. Then it sends the "
              "source's changes as JSON, in the format of wal2json or Debezium, until it is "
              "stopped; the source needs no "
              "plugin. A table that is new or rewritten arrives with its rows. The same command "
              "resumes, and after a crash recent changes can come again. pgbarge drop frees the "
              "source of the slot.",
          .example =
              "pgbarge stream --source=postgresql://db/shop --slot=search --snapshot \\\n      "
              "--to=kafka://broker:9092",
          .flags = StreamFlags(),
          .run = &RunStream,
          .on_hangup = &RotateFile};
}

}  // namespace pgbarge::cli
