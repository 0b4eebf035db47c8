#ifndef PGBARGE_BENCH_HARNESS_SCORES_H_
#define PGBARGE_BENCH_HARNESS_SCORES_H_

#include <string>
#include <utility>
#include <vector>

#include "bench/harness/process.h"

namespace pgbarge::bench {

// The costs of each runner over several runs.
class Scores {
 public:
  // Also says so on standard error.
  void Add(const std::string& runner, const Cost& cost);

  // A line for each runner, in the order of their first runs: the median time and its range, that
  // median over the first runner's, and the most memory.
  std::string Table() const;

 private:
  std::vector<std::pair<std::string, std::vector<Cost>>> runners_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_SCORES_H_
