// The table of times that the copy and stream benchmarks print.
#ifndef PGBARGE_BENCH_HARNESS_SCORES_H_
#define PGBARGE_BENCH_HARNESS_SCORES_H_

#include <string>
#include <utility>
#include <vector>

#include "tests/support/process.h"

namespace pgbarge::bench {

// The costs of each runner over several runs.
class Scores {
 public:
  // Records one run, and prints its time on standard error.
  void Add(const std::string& runner, const support::Cost& cost);

  // Returns a line for each runner, in the order of their first runs: the median time, the range,
  // the ratio to the first runner's median, and the peak memory.
  std::string Table() const;

 private:
  std::vector<std::pair<std::string, std::vector<support::Cost>>> runners_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_SCORES_H_
