// Times a switch at PgBouncer, as the clients of pgbench see it.
#ifndef PGBARGE_BENCH_CUTOVER_SWITCH_UNDER_LOAD_H_
#define PGBARGE_BENCH_CUTOVER_SWITCH_UNDER_LOAD_H_

#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::bench {

inline constexpr int kSequencesPerTable = 5;

struct SwitchLoad {
  std::string pgbarge;
  uint64_t tables = 0;
  uint64_t rate = 0;  // Transactions per second.
  absl::Duration time;
};

struct SwitchResult {
  uint64_t on_source = 0;  // Transactions that each server has run.
  uint64_t on_target = 0;
  absl::Duration pause;  // As pgbarge reports it.
  // The longest that any transaction took, from when it was due.
  absl::Duration longest_wait;
};

// Fails if a transaction has failed, or the target lacks one or has one twice.
absl::StatusOr<SwitchResult> SwitchUnderLoad(const sandbox::ClusterPair& servers,
                                             const SwitchLoad& load, const std::stop_token& stop);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CUTOVER_SWITCH_UNDER_LOAD_H_
