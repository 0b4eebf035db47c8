#include "bench/harness/scores.h"

#include <algorithm>
#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "bench/harness/statistics.h"
#include "lib/base/byte_size.h"

namespace pgbarge::bench {

void Scores::Add(const std::string& runner, const support::Cost& cost) {
  std::cerr << absl::StreamFormat("  %s: %.2f s\n", runner, absl::ToDoubleSeconds(cost.time));
  auto known = absl::c_find_if(runners_, [&](const auto& other) { return other.first == runner; });
  if (known == runners_.end()) known = runners_.insert(known, {runner, {}});
  known->second.push_back(cost);
}

std::string Scores::Table() const {
  std::string table =
      absl::StrFormat("%-30s%10s%20s%8s%11s\n", "", "median, s", "range", "ratio", "peak RSS");
  double first_median = 0;
  for (const auto& [runner, costs] : runners_) {
    std::vector<double> seconds;
    uint64_t memory = 0;
    for (const support::Cost& cost : costs) {
      seconds.push_back(absl::ToDoubleSeconds(cost.time));
      memory = std::max(memory, cost.peak_memory_bytes);
    }
    absl::c_sort(seconds);
    const double median = Median(seconds);
    if (first_median == 0) first_median = median;
    absl::StrAppendFormat(&table, "%-30s%10.2f%20s%8.2f%11s\n", runner, median,
                          absl::StrFormat("%.2f to %.2f", seconds.front(), seconds.back()),
                          median / first_median, FormatByteSize(memory));
  }
  return table;
}

}  // namespace pgbarge::bench
