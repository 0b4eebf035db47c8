#include "cmd/pgbarge/connection_flags.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cmd/cli/flags.h"
#include "lib/pg/connection_string.h"

DEFINE_string(source, "",
              "The database to read: a libpq connection string or URI. Default: $PGBARGE_SOURCE.");
DEFINE_string(target, "", "The database to write. Default: $PGBARGE_TARGET.");
DEFINE_string(primary, "",
              "If --source is a standby: its primary, for all that has to be written there. Rows "
              "and changes are still read from the standby. Default: $PGBARGE_PRIMARY.");
DEFINE_string(slot, "pgbarge", "Names the replication slot, and this replication.");

namespace pgbarge::cli {
namespace {

// "--flag='...' ", or nothing for an empty connection string.
std::string Argument(absl::string_view flag, const std::string& given) {
  if (given.empty()) return "";
  const std::string text = pg::WithoutSecrets(std::string(absl::StripAsciiWhitespace(given)));
  return absl::StrFormat("%s='%s' ", flag, absl::StrReplaceAll(text, {{"'", "'\\''"}}));
}

}  // namespace

absl::StatusOr<std::string> ConnectionString(const std::string& given, absl::string_view flag,
                                             const char* variable) {
  const std::string text(absl::StripAsciiWhitespace(
      given.empty() ? absl::NullSafeStringView(std::getenv(variable)) : given));
  if (!text.empty()) return text;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is missing; give it, or set %s", flag, variable));
}

absl::StatusOr<std::string> Source() {
  return ConnectionString(FLAGS_source, "--source", "PGBARGE_SOURCE");
}

absl::StatusOr<std::string> Target() {
  return ConnectionString(FLAGS_target, "--target", "PGBARGE_TARGET");
}

std::string Primary() {
  return ConnectionString(FLAGS_primary, "--primary", "PGBARGE_PRIMARY").value_or("");
}

std::string OptionalTarget() {
  const bool is_cleared = FLAGS_target.empty() && WasGiven("target");
  return is_cleared ? "" : Target().value_or("");
}

std::string TargetAndSlotArguments() {
  return absl::StrCat(Argument("--target", FLAGS_target), "--slot=", FLAGS_slot);
}

std::string ReplicationArguments(Direction direction) {
  std::string source = Source().value_or("");
  std::string target = Target().value_or("");
  std::string primary = Primary();
  if (direction == Direction::kReverse)
    source = std::exchange(target, primary.empty() ? source : std::exchange(primary, ""));
  return absl::StrCat(Argument("--source", source), Argument("--primary", primary),
                      Argument("--target", target), "--slot=", FLAGS_slot);
}

bool ArgumentsLackSecrets() {
  return pg::MayHoldPassword(Source().value_or("")) || pg::MayHoldPassword(Primary()) ||
         pg::MayHoldPassword(Target().value_or(""));
}

}  // namespace pgbarge::cli
