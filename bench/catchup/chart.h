// The chart that the catch-up benchmark writes to --svg.
#ifndef PGBARGE_BENCH_CATCHUP_CHART_H_
#define PGBARGE_BENCH_CATCHUP_CHART_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "bench/catchup/comparison.h"

namespace pgbarge::bench {

// Returns an SVG picture with two bars for each runner of each comparison: its time, and the WAL
// written on its target.
std::string ComparisonChart(absl::string_view caption, const std::vector<Comparison>& comparisons);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_CHART_H_
