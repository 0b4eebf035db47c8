// Percentiles of measurements.
#ifndef PGBARGE_BENCH_HARNESS_STATISTICS_H_
#define PGBARGE_BENCH_HARNESS_STATISTICS_H_

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace pgbarge::bench {

// The value below which `share` of `values` lie, between its two neighbours if need be.
inline double Percentile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - static_cast<double>(below));
}

inline double Median(std::vector<double> values) { return Percentile(std::move(values), 0.5); }

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_STATISTICS_H_
