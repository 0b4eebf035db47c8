#include "lib/outbox/dispatch/outage.h"

#include <algorithm>

namespace pgbarge::outbox {
namespace {

constexpr absl::Duration kLongestOutageDelay = absl::Seconds(10);
constexpr size_t kMaxRememberedFailures = 100'000;

}  // namespace

void Outage::OnSuccess(int64_t id) {
  ++successes_;
  first_failures_.erase(id);
  failing_.clear();
}

void Outage::OnFailure(int64_t id, absl::Time now) {
  if (first_failures_.size() >= kMaxRememberedFailures) first_failures_.clear();
  if (failing_.empty()) began_ = now;
  latest_ = now;
  const uint64_t successes_then = first_failures_.try_emplace(id, successes_).first->second;
  if (successes_then == successes_ && !is_paused()) failing_.insert(id);
  next_probe_ = now + Delay();
}

absl::Duration Outage::Delay() const {
  return std::min({std::max(length(), subscription_.first_retry_delay),
                   subscription_.longest_retry_delay, kLongestOutageDelay});
}

bool Outage::Probe(absl::Time now) {
  next_probe_ = now + Delay();
  return probes_newest_ = !probes_newest_;
}

}  // namespace pgbarge::outbox
