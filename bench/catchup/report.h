// The results of races, for people and for programs.
#ifndef PGBARGE_BENCH_CATCHUP_REPORT_H_
#define PGBARGE_BENCH_CATCHUP_REPORT_H_

#include <string>

#include "bench/catchup/comparison.h"
#include "nlohmann/json.hpp"

namespace pgbarge::bench {

// A line for each runner, and then the WAL by record type.
std::string RaceTable(const RaceResult& race);

nlohmann::ordered_json RaceJson(const RaceResult& race);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_REPORT_H_
