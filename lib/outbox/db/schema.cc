#include "lib/outbox/db/schema.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::outbox {

absl::Status CheckVersion(int64_t version) {
  if (version == kFormatVersion) return absl::OkStatus();
  if (version <= 0) {
    return Refusal("table \"pgbarge_outbox.version\" has no format version in it",
                   "Restore schema \"pgbarge_outbox\" with all its rows.");
  }
  const bool is_newer = version > kFormatVersion;
  return Refusal(absl::StrFormat("schema \"pgbarge_outbox\" has format version %d, which is %s "
                                 "than this pgbarge's version %d",
                                 version, is_newer ? "newer" : "older", kFormatVersion),
                 is_newer ? "Upgrade pgbarge." : "Run pgbarge outbox install.");
}

absl::Status CheckSchema(Connection& connection) {
  const absl::StatusOr<Rows> version = connection.Transact(Statement{kVersionSql});
  return version.ok() ? CheckVersion(version->Int(0, 0)) : ExplainMissingSchema(version.status());
}

absl::Status ExplainMissingSchema(const absl::Status& status) {
  constexpr absl::string_view kUndefinedSchema = "3F000";
  const std::string state = pg::SqlState(status);
  if (state != kUndefinedSchema && state != pg::sqlstate::kUndefinedTable) return status;
  return Refusal("schema \"pgbarge_outbox\" is not installed in this database",
                 "Run pgbarge outbox install.");
}

absl::Status CheckName(absl::string_view kind, absl::string_view name) {
  constexpr size_t kMaxName = 255;
  const auto refuse = [&](absl::string_view problem, absl::string_view hint) {
    return WithHint(absl::InvalidArgumentError(absl::StrCat("the ", kind, " ", problem)), hint);
  };
  const absl::string_view trimmed = absl::StripAsciiWhitespace(name);
  if (trimmed.empty()) return refuse("is empty", "Give it a name.");
  if (name.size() > kMaxName) return refuse("is longer than 255 bytes", "Shorten it.");
  if (absl::StrContains(name, '\0')) return refuse("has a NUL byte", "Remove it.");
  if (trimmed != name) return refuse("begins or ends with white space", "Remove it.");
  return absl::OkStatus();
}

absl::Status CheckTopics(absl::string_view list) {
  const std::vector<absl::string_view> topics = absl::StrSplit(list, ',', absl::SkipWhitespace());
  if (topics.size() <= 1) return CheckName("topic", topics.empty() ? "" : topics.front());
  for (const absl::string_view topic : topics)
    RETURN_IF_ERROR(CheckName("topic", absl::StripAsciiWhitespace(topic)));
  return absl::OkStatus();
}

}  // namespace pgbarge::outbox
