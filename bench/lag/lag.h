// Measures how long a commit takes to show on the target.
#ifndef PGBARGE_BENCH_LAG_LAG_H_
#define PGBARGE_BENCH_LAG_LAG_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/catchup/runner.h"
#include "bench/catchup/source_database.h"

namespace pgbarge::bench {

struct LagResult {
  Runner runner;
  uint64_t rate = 0;  // The pgbench transactions per second that were asked for.
  double reached_rate = 0;
  std::vector<double> milliseconds;  // The lag of each probe.
};

// Measures each runner `runs` times at each rate, for `duration` each time. A probe is a
// transaction of one insert. Its lag runs from sending it to the source until a notification says
// that the target has committed it. Returns DataLoss if a target ends up differing from the source.
absl::StatusOr<std::vector<LagResult>> MeasureLag(const Servers& servers,
                                                  const std::vector<Runner>& runners,
                                                  const std::vector<uint64_t>& rates,
                                                  absl::Duration duration, int runs);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_LAG_LAG_H_
