#include "bench/harness/flags.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <regex>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cmd/cli/flags.h"
#include "lib/base/status.h"

DEFINE_string(workloads, "", "Which to run, separated by commas, or all.");
DEFINE_int32(runs, 3, "How often each runner is measured.");
DEFINE_string(tables, "2000", "How many small tables.");
DEFINE_string(rows, "", "How many rows.");
DEFINE_string(transactions, "", "How many transactions.");
DEFINE_int32(seconds, 4, "How long each run measures.");
DEFINE_string(pg_bin, "",
              "The directory of PostgreSQL's programs. Default: $PGBARGE_PG_BIN, or else those in "
              "$PATH, or else Debian's newest.");
DEFINE_string(shared_buffers, "1GB", "The shared_buffers of each throwaway cluster.");
DEFINE_string(pgbarge, "", "The program to measure. Default: the one beside this.");
DEFINE_string(pgbarge_flags, "", "More --flag=value for it, separated by spaces.");

namespace pgbarge::bench {

absl::StatusOr<uint64_t> ParseCount(absl::string_view text) {
  const std::string spelling =
      absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}, {"_", ""}});
  // A decimal comma must not pass for a separator of thousands.
  static const std::regex form(R"((\d+|\d{1,3}(,\d{3})+)[km]?|\d+\.\d+[km])");
  constexpr size_t kMaxLength = 15;
  double count = 0;
  if (spelling.size() > kMaxLength || !std::regex_match(spelling, form) ||
      !absl::SimpleAtod(absl::StrReplaceAll(spelling, {{",", ""}, {"k", "e3"}, {"m", "e6"}}),
                        &count) ||
      count > 1e15) {
    return absl::InvalidArgumentError(
        absl::StrFormat("\"%s\" is not a count such as 2500, 500k or 10M", text));
  }
  return std::llround(count);
}

absl::StatusOr<uint64_t> CountFromFlag(absl::string_view flag, const std::string& text) {
  constexpr uint64_t kMaxCount = 2'000'000'000;
  ASSIGN_OR_RETURN(const uint64_t count, Annotate(ParseCount(text), flag));
  if (count >= 1 && count <= kMaxCount) return count;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": give from 1 to 2000M"));
}

absl::StatusOr<std::vector<size_t>> ChoicesFromFlag(absl::string_view flag, const std::string& text,
                                                    const std::vector<std::string>& known) {
  const auto wrong = [&](absl::string_view problem) {
    return absl::InvalidArgumentError(absl::StrFormat("%s: %s; give all, or some of %s", flag,
                                                      problem, absl::StrJoin(known, ",")));
  };
  std::set<size_t> chosen;
  for (const std::string& item : cli::SplitList(text)) {
    const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(item), {{"_", "-"}});
    if (name != "all" && !absl::c_linear_search(known, name)) {
      return wrong(absl::StrFormat("there is no \"%s\"", item));
    }
    for (size_t i = 0; i < known.size(); ++i) {
      if (name == "all" || name == known[i]) chosen.insert(i);
    }
  }
  if (chosen.empty()) return wrong("it is empty");
  return std::vector<size_t>(chosen.begin(), chosen.end());
}

absl::Status CheckRunsAndSeconds() {
  if (FLAGS_runs < 1) return absl::InvalidArgumentError("--runs: give 1 or more");
  if (FLAGS_seconds < 1) return absl::InvalidArgumentError("--seconds: give 1 or more");
  return absl::OkStatus();
}

absl::StatusOr<std::string> PgbargeFromFlags() {
  std::string path = FLAGS_pgbarge;
  if (path.empty()) path = std::filesystem::canonical("/proc/self/exe").replace_filename("pgbarge");
  if (access(path.c_str(), X_OK) == 0) return path;
  const int error = errno;
  return WithHint(SystemError(error, "cannot run " + path), "Give pgbarge's path as --pgbarge.");
}

std::vector<std::string> MoreFlagsForPgbarge() {
  return absl::StrSplit(FLAGS_pgbarge_flags, ' ', absl::SkipEmpty());
}

}  // namespace pgbarge::bench
