// Writes the files that --json and --svg name.
#ifndef PGBARGE_BENCH_HARNESS_RESULT_FILES_H_
#define PGBARGE_BENCH_HARNESS_RESULT_FILES_H_

#include <string>

#include "absl/status/status.h"
#include "nlohmann/json.hpp"

namespace pgbarge::bench {

// CheckWritable() and WriteResult() do nothing if `path` is empty. CheckWritable() leaves an
// existing file as it is.
absl::Status CheckWritable(const std::string& path);
absl::Status WriteResult(const std::string& path, const std::string& text);

std::string JsonText(const nlohmann::ordered_json& json);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_RESULT_FILES_H_
