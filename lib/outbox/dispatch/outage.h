// Tells an outage of what a handler talks to from bad events. It does no I/O.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_OUTAGE_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_OUTAGE_H_

#include <cstdint>
#include <set>
#include <unordered_map>

#include "absl/time/time.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// An event has shown itself to be bad if it fails again after another has succeeded. An outage
// begins when two other events fail with no success in between, and ends with the next success.
// Times are MonotonicNow().
class Outage {
 public:
  explicit Outage(const Subscription& subscription) : subscription_(subscription) {}

  void OnSuccess(int64_t id);
  void OnFailure(int64_t id, absl::Time now);
  void OnDeath(int64_t id) { first_failures_.erase(id); }

  bool is_on() const { return failing_.size() >= 2; }
  // How long it has lasted, from its first failure to its latest.
  absl::Duration length() const { return is_on() ? latest_ - began_ : absl::ZeroDuration(); }
  // The wait before the next attempt, which doubles as it goes on.
  absl::Duration Delay() const;

  // Whether so many events have failed that only one is tried at a time, after each delay.
  bool is_paused() const { return failing_.size() >= kEventsToPause; }
  bool MayProbe(absl::Time now) const { return now >= next_probe_; }
  // Call this with each attempt in a pause. It returns whether to try the newest event and not the
  // oldest, which lets good events end a pause that a run of bad ones has caused.
  bool Probe(absl::Time now);

 private:
  static constexpr size_t kEventsToPause = 16;

  const Subscription& subscription_;
  uint64_t successes_ = 0;
  // For each event that has failed, `successes_` at its first failure.
  std::unordered_map<int64_t, uint64_t> first_failures_;
  std::set<int64_t> failing_;  // Since the last success, and not known to be bad.
  absl::Time began_;
  absl::Time latest_;
  absl::Time next_probe_;
  bool probes_newest_ = false;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_OUTAGE_H_
