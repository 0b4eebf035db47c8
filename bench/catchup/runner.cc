#include "bench/catchup/runner.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace pgbarge::bench {

const std::vector<std::string>& RunnerNames() {
  static const std::vector<std::string> names = {"stock", "tuned",       "row-by-row", "pgbarge",
                                                 "send",  "send-in-two", "decode",     "load"};
  return names;
}

const std::string& Runner::name() const { return RunnerNames()[static_cast<size_t>(kind)]; }

const char* Runner::far_name() const {
  return std::array{"none", "source", "target"}[static_cast<size_t>(far)];
}

std::string Runner::Label() const {
  constexpr std::array kLabels = {"built-in, stock",       "built-in, tuned",
                                  "pgbarge, row by row",   "pgbarge",
                                  "source only: sending",  "source only: two slots",
                                  "source only: decoding", "target only: loading"};
  const char* label = kLabels[static_cast<size_t>(kind)];
  return is_pgbarge() && far != Far::kNone ? absl::StrCat(label, ", far ", far_name()) : label;
}

}  // namespace pgbarge::bench
