// Formats the results of the catch-up benchmark, as a table and as JSON.
#ifndef PGBARGE_BENCH_CATCHUP_REPORT_H_
#define PGBARGE_BENCH_CATCHUP_REPORT_H_

#include <string>

#include "bench/catchup/comparison.h"
#include "nlohmann/json.hpp"

namespace pgbarge::bench {

// Returns a line for each runner, and then the WAL by record type.
std::string ComparisonTable(const Comparison& comparison);

nlohmann::ordered_json ComparisonJson(const Comparison& comparison);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_REPORT_H_
