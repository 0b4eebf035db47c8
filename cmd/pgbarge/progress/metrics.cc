#include "cmd/pgbarge/progress/metrics.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <map>
#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/progress/view.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"
#include "prometheus/exposer.h"
#include "prometheus/metric_family.h"

namespace pgbarge::cli {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using replicator::Phase;
using replicator::Progress;

struct Address {
  std::string host;
  int port = 0;
};

absl::StatusOr<Address> ParseAddress(absl::string_view text) {
  const size_t colon = text.rfind(':');
  absl::string_view host = text.substr(0, colon);
  const bool is_ipv6 = absl::ConsumePrefix(&host, "[");
  const bool is_host = (!is_ipv6 || absl::ConsumeSuffix(&host, "]")) &&
                       host.find_first_of(is_ipv6 ? "[]/@, " : ":[]/@, ") == std::string::npos;
  int port = 0;
  if (colon == std::string::npos || !is_host || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port < 1 || port > 65535) {
    return absl::InvalidArgumentError(
        "give HOST:PORT, such as 127.0.0.1:9930 or [::1]:9930, with a port from 1 to 65535");
  }
  return Address{host.empty() ? "0.0.0.0" : std::string(host), port};
}

// The address in figures, once binding it has worked. The web server would not say why it failed.
absl::StatusOr<std::string> Probe(const Address& address) {
  const std::string action =
      absl::StrFormat("cannot listen on port %d of \"%s\"", address.port, address.host);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &first);
      error != 0) {
    return absl::FailedPreconditionError(absl::StrCat(action, ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
  // Of a name with both kinds of address, such as localhost, IPv4 is the one that always works.
  const addrinfo* chosen = first;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;

  const FileDescriptor probe(socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!probe.valid() || setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(probe.get(), chosen->ai_addr, chosen->ai_addrlen) != 0) {
    return WithHint(SystemError(errno, action), "Choose a free port, and an address of this host.");
  }
  std::array<char, NI_MAXHOST> host = {};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return chosen->ai_family == AF_INET ? absl::StrCat(host.data(), ":", address.port)
                                      : absl::StrCat("[", host.data(), "]:", address.port);
}

template <typename Number>
MetricFamily Gauge(const char* name, const char* help, Number value) {
  return {name, help, MetricType::Gauge, {{.gauge = {static_cast<double>(value)}}}};
}

MetricFamily Gauge(const char* name, const char* help, std::optional<uint64_t> value) {
  return Gauge(name, help, value ? static_cast<double>(*value) : std::nan(""));
}

MetricFamily Counter(const char* name, const char* help, uint64_t value) {
  return {name, help, MetricType::Counter, {{.counter = {static_cast<double>(value)}}}};
}

MetricFamily Phases(Phase current) {
  MetricFamily family = {"pgbarge_phase", "1 for the current phase.", MetricType::Gauge};
  for (const Phase phase : {Phase::kSettingUp, Phase::kCopying, Phase::kIndexing,
                            Phase::kReplicating, Phase::kFinished}) {
    family.metric.push_back(
        {.label = {{"phase", PhaseName(phase)}}, .gauge = {phase == current ? 1.0 : 0.0}});
  }
  return family;
}

MetricFamily FindingsByKind(const std::vector<replicator::Finding>& findings) {
  std::map<std::pair<std::string, std::string>, double> counts;
  for (const replicator::Finding& finding : findings)
    ++counts[{finding.name, SeverityName(finding)}];
  MetricFamily family = {"pgbarge_findings", "The findings of pgbarge status, by kind.",
                         MetricType::Gauge};
  for (const auto& [kind, count] : counts) {
    family.metric.push_back(
        {.label = {{"name", kind.first}, {"severity", kind.second}}, .gauge = {count}});
  }
  return family;
}

std::vector<MetricFamily> Families(const Progress& now,
                                   const std::vector<replicator::Finding>& findings) {
  return {
      Gauge("pgbarge_lag_bytes", "WAL of the source that is not yet applied.", now.lag_bytes),
      Gauge("pgbarge_lag_seconds", "The age of the source's state that the target shows.",
            now.lag_bytes ? absl::ToDoubleSeconds(now.lag) : std::nan("")),
      Gauge("pgbarge_retained_wal_bytes", "WAL that the slot keeps on the source.",
            now.retained_wal_bytes),
      Gauge("pgbarge_safe_wal_bytes",
            "WAL that the source may still write before it invalidates the slot.",
            now.safe_wal_bytes),
      FindingsByKind(findings),
      Gauge("pgbarge_findings_needing_attention", "Those that fail pgbarge status --check.",
            absl::c_count_if(findings, replicator::NeedsAttention)),
      Gauge("pgbarge_connected", "0 while waiting to connect.", now.connected),
      Phases(now.phase),
      Counter("pgbarge_rows_total", "Row changes applied.", now.changes),
      Counter("pgbarge_transactions_total", "Source transactions applied.", now.transactions),
      Counter("pgbarge_batches_total", "Transactions committed on the target.", now.batches),
      Counter("pgbarge_fallbacks_total", "Batched writes that were repeated more carefully.",
              now.fallbacks),
      Counter("pgbarge_schema_changes_total", "Commands of the source that were carried.",
              now.schema_changes),
      Counter("pgbarge_conflicts_total", "Conflicts passed over or overwritten.", now.conflicts),
      Counter("pgbarge_reconnects_total", "Attempts to go on after losing a server.",
              now.reconnects),
      Gauge("pgbarge_spill_bytes", "Buffered changes on disk.", now.spill_bytes),
      Gauge("pgbarge_copy_tables", "Tables in the current or last copy.", now.tables),
      Gauge("pgbarge_copy_tables_done", "Those that are copied.", now.tables_copied),
      Gauge("pgbarge_copy_ratio", "The part of the copy that is done, by size.", now.copy_fraction),
      Gauge("pgbarge_copy_rows", "Rows copied.", now.copied_rows),
      Gauge("pgbarge_copy_bytes", "Bytes copied, as sent.", now.copied_bytes),
      Gauge("pgbarge_copy_steps", "Statements that create the schema and indexes.", now.steps),
      Gauge("pgbarge_copy_steps_done", "Those that have run.", now.steps_done)};
}

class Collector : public prometheus::Collectable {
 public:
  explicit Collector(std::string slot) : slot_(std::move(slot)) {}

  void Update(const Progress& progress) {
    const MutexLock lock(mutex_);
    progress_ = progress;
  }

  void Update(const std::vector<replicator::Finding>& findings) {
    const MutexLock lock(mutex_);
    findings_ = findings;
  }

  std::vector<MetricFamily> Collect() const override {
    const MutexLock lock(mutex_);
    std::vector<MetricFamily> families = Families(progress_, findings_);
    for (MetricFamily& family : families) {
      for (prometheus::ClientMetric& metric : family.metric)
        metric.label.push_back({"slot", slot_});
    }
    return families;
  }

 private:
  const std::string slot_;
  mutable Mutex mutex_;
  Progress progress_ ABSL_GUARDED_BY(mutex_);
  std::vector<replicator::Finding> findings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<UpdateMetrics> ServeMetrics(const std::string& address, const std::string& slot) {
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  ASSIGN_OR_RETURN(const std::string numeric_address, Probe(parsed));
  const auto collector = std::make_shared<Collector>(slot);
  try {
    // Never destroyed, as its threads take two seconds to notice that they should end. The timeout
    // keeps idle clients from holding them.
    static auto* const exposer = new prometheus::Exposer(std::vector<std::string>{
        "listening_ports", numeric_address, "num_threads", "2", "request_timeout_ms", "3000"});
    exposer->RegisterCollectable(collector);
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cannot listen on %s: %s", numeric_address, error.what()));
  }
  const auto update = [collector](const auto& news) { collector->Update(news); };
  return UpdateMetrics{update, update};
}

}  // namespace pgbarge::cli
