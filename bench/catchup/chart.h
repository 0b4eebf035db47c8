#ifndef PGBARGE_BENCH_CATCHUP_CHART_H_
#define PGBARGE_BENCH_CATCHUP_CHART_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "bench/catchup/comparison.h"

namespace pgbarge::bench {

// An SVG picture with two bars for each runner of each race: its time, and its target's WAL.
std::string RaceChart(absl::string_view caption, const std::vector<RaceResult>& races);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_CHART_H_
