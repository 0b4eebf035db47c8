// The backlogs that runners catch up on.
#ifndef PGBARGE_BENCH_CATCHUP_WORKLOADS_H_
#define PGBARGE_BENCH_CATCHUP_WORKLOADS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace pgbarge::bench {

struct Workload {
  struct Rows {
    std::string table;
    std::string query;
  };

  std::string name;
  std::string title;
  std::string schema;        // A psql script: the tables, and the rows that are there beforehand.
  uint64_t changes = 0;      // 0 if only decoding can tell.
  uint64_t table_bytes = 0;  // With indexes, afterwards; an estimate.

  // The net effect, as a server is quickest to take it: a COPY for each of `inserts`, and then
  // `updates`.
  std::vector<Rows> inserts;
  std::string updates;

  // How the source gets there, unless it takes the net effect too: by SQL, or by a pgbench script.
  std::string transactions;
  std::string script;
  uint64_t script_runs = 0;
  uint64_t script_scale = 1;

  // What it is run under.
  absl::Duration round_trip;   // Between the servers, unless the user gives one.
  bool has_slow_disk = false;  // The target caches 64 MB, and waits for each other page.
  std::vector<std::string> pgbarge_flags;
};

std::vector<std::string> WorkloadNames();

// Returns the workload `name`, one of WorkloadNames(). Without `rows`, it has its default size.
Workload MakeWorkload(absl::string_view name, std::optional<uint64_t> rows);

// pgbench's tables, with 100,000 accounts for each unit of `scale`.
std::string BankSchema(uint64_t scale);

// Estimates the peak disk use of a comparison on `workload`, with both servers on one disk.
uint64_t DiskBytes(const Workload& workload);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_WORKLOADS_H_
