// Loads a workload's final rows directly, which shows how fast a target could be at best.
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

  // Loads the rows into `server`, in one transaction.
  absl::Status Load(pg::Connection& server);

 private:
  explicit PreparedBatches(const Workload& workload) : workload_(&workload) {}

  const Workload* workload_;
  std::fstream file_;
  std::vector<std::streamsize> sizes_;  // The size of each table's part of the file.
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_PREPARED_BATCHES_H_
