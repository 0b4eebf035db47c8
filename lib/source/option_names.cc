#include "lib/source/option_names.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace pgbarge::source {
namespace {

// The flags whose option is not "options." and the flag's own name. Those without one belong to
// other programs, or have no option.
constexpr auto kOptionNames = std::to_array<std::pair<absl::string_view, absl::string_view>>({
    {"accept-missing", "cutover.accept_missing"},
    {"capture-sql", ""},
    {"ddl-only", ""},
    {"endpos", "options.end"},
    {"exclude-columns", "options.excluded_columns"},
    {"exclude-extensions", "options.excluded_extensions"},
    {"exclude-table-data", "options.excluded_table_data"},
    {"exclude-tables", "options.excluded_tables"},
    {"pause-timeout", "cutover.pgbouncer.pause_timeout"},
    {"pgbouncer", "cutover.pgbouncer"},
    {"pgbouncer-databases", "cutover.pgbouncer.databases"},
    {"pgbouncer-target", "cutover.pgbouncer.target_address"},
    {"refresh", "cutover.refresh"},
    {"rename-schema", "options.renamed_schemas"},
    {"rename-table", "options.renamed_tables"},
    {"repair", "verify.repair"},
    {"reverse", "cutover.reverse"},
    {"revert-command", "cutover.pgbouncer.revert_command"},
    {"sequence-gap", "cutover.sequence_gap"},
    {"spill-dir", "options.spill_directory"},
    {"state-file", "options.must_resume"},
    {"switch-command", "cutover.pgbouncer.switch_command"},
    {"table", ""},
    {"timeout", "timeout"},
    {"to", "sink.to"},
    {"where", "options.row_filters"},
});

// Whether `before` ends in "pgbarge", a command, and nothing but flags.
bool EndsInCommand(absl::string_view before) {
  const size_t program = before.rfind("pgbarge ");
  if (program == absl::string_view::npos) return false;
  const std::vector<absl::string_view> words =
      absl::StrSplit(before.substr(program), ' ', absl::SkipEmpty());
  return words.size() > 1 &&
         std::all_of(words.begin() + 2, words.end(),
                     [](absl::string_view word) { return absl::StartsWith(word, "--"); });
}

}  // namespace

std::string NameOptions(absl::string_view text) {
  std::string named;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') is_quoted = !is_quoted;
    const bool is_flag = !is_quoted && absl::StartsWith(text.substr(at), "--") &&
                         (at == 0 || absl::StrContains(" (\n", text[at - 1]));
    const absl::string_view flag =
        is_flag ? text.substr(at + 2,
                              text.substr(at + 2).find_first_not_of("abcdefghijklmnopqrstuvwxyz-"))
                : "";
    const auto* const known =
        absl::c_find_if(kOptionNames, [&](const auto& entry) { return entry.first == flag; });
    if (flag.empty() || EndsInCommand(text.substr(0, at)) ||
        (known != kOptionNames.end() && known->second.empty())) {
      named += text[at];
      continue;
    }
    named += known != kOptionNames.end() ? std::string(known->second)
                                         : "options." + absl::StrReplaceAll(flag, {{"-", "_"}});
    at += flag.size() + 1;
  }
  return named;
}

absl::Status NameOptions(const absl::Status& status) {
  absl::Status named(status.code(), NameOptions(status.message()));
  status.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { named.SetPayload(type, payload); });
  return named;
}

void NameOptions(std::vector<Finding>& findings) {
  for (Finding& finding : findings) {
    finding.message = NameOptions(finding.message);
    finding.fix = NameOptions(finding.fix);
  }
}

}  // namespace pgbarge::source
