#include "bench/harness/result_files.h"

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "lib/base/status.h"

namespace pgbarge::bench {

absl::Status CheckWritable(const std::string& path) {
  std::error_code ignored;
  const bool exists = std::filesystem::exists(path, ignored);
  if (!path.empty() && !std::ofstream(path, std::ios::app)) {
    const int error = errno;
    return WithHint(SystemError(error, "cannot write " + path),
                    "Name another file in --json or --svg, or none.");
  }
  if (!exists) std::filesystem::remove(path, ignored);
  return absl::OkStatus();
}

absl::Status WriteResult(const std::string& path, const std::string& text) {
  if (path.empty() || std::ofstream(path) << text << std::flush) return absl::OkStatus();
  const int error = errno;
  return SystemError(error, "could not write " + path);
}

std::string JsonText(const nlohmann::ordered_json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace pgbarge::bench
