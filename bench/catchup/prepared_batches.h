#ifndef PGBARGE_BENCH_CATCHUP_PREPARED_BATCHES_H_
#define PGBARGE_BENCH_CATCHUP_PREPARED_BATCHES_H_

#include <fstream>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/catchup/workloads.h"
#include "lib/pg/connection.h"

namespace pgbarge::bench {

// A workload's net effect, with its rows ready in a temporary file, in COPY's binary format.
class PreparedBatches {
 public:
  // `server` computes the rows. `workload` must outlive the result.
  static absl::StatusOr<PreparedBatches> Prepare(const Workload& workload, pg::Connection& server);

  // In one transaction.
  absl::Status Load(pg::Connection& server);

 private:
  explicit PreparedBatches(const Workload& workload) : workload_(&workload) {}

  const Workload* workload_;
  std::fstream file_;
  std::vector<std::streamsize> sizes_;  // Of each table's part of it.
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_PREPARED_BATCHES_H_
