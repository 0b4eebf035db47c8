#include "cmd/pgbarge/progress/metrics_server.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <map>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "prometheus/exposer.h"

namespace pgbarge::cli {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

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

class Collector : public prometheus::Collectable {
 public:
  Collector(prometheus::ClientMetric::Label label, std::function<Metrics()> collect)
      : label_(std::move(label)), collect_(std::move(collect)) {}

  Metrics Collect() const override {
    Metrics families = collect_();
    for (MetricFamily& family : families) {
      for (prometheus::ClientMetric& metric : family.metric) metric.label.push_back(label_);
    }
    return families;
  }

 private:
  const prometheus::ClientMetric::Label label_;
  const std::function<Metrics()> collect_;
};

}  // namespace

MetricFamily Gauge(const char* name, const char* help, std::optional<uint64_t> value) {
  return Gauge(name, help, value ? static_cast<double>(*value) : std::nan(""));
}

MetricFamily Counter(const char* name, const char* help, uint64_t value) {
  return {name, help, MetricType::Counter, {{.counter = {static_cast<double>(value)}}}};
}

Metrics SlotMetrics(std::optional<uint64_t> retained_wal_bytes,
                    std::optional<uint64_t> safe_wal_bytes,
                    const std::vector<source::Finding>& findings, size_t needing_attention) {
  return {
      Gauge("pgbarge_retained_wal_bytes", "WAL that the slot keeps on the source.",
            retained_wal_bytes),
      Gauge("pgbarge_safe_wal_bytes",
            "WAL that the source may still write before it invalidates the slot.", safe_wal_bytes),
      FindingsByKind(findings),
      Gauge("pgbarge_findings_needing_attention", "Those that fail pgbarge status --check.",
            needing_attention)};
}

absl::Status ServeMetrics(const std::string& address, const prometheus::ClientMetric::Label& label,
                          std::function<Metrics()> collect) {
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  ASSIGN_OR_RETURN(const std::string numeric_address, Probe(parsed));
  // The exposer keeps only a weak pointer.
  static const auto* const collector =
      new std::shared_ptr<Collector>(std::make_shared<Collector>(label, std::move(collect)));
  try {
    // Never destroyed, as its threads take two seconds to notice that they should end. The timeout
    // keeps idle clients from holding them.
    static auto* const exposer = new prometheus::Exposer(std::vector<std::string>{
        "listening_ports", numeric_address, "num_threads", "2", "request_timeout_ms", "3000"});
    exposer->RegisterCollectable(*collector);
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cannot listen on %s: %s", numeric_address, error.what()));
  }
  return absl::OkStatus();
}

void RepeatSparingly(const std::stop_token& stop,
                     const std::function<void(const std::stop_token&)>& inspect) {
  for (absl::Duration delay = absl::Seconds(2); Sleep(delay, stop).ok();) {
    const absl::Time start = MonotonicNow();
    inspect(stop);
    delay = std::clamp(100 * (MonotonicNow() - start), absl::Seconds(5), absl::Minutes(10));
  }
}

}  // namespace pgbarge::cli
