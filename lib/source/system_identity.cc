#include "lib/source/system_identity.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/source/prerequisites.h"

namespace pgbarge::source {
namespace {

// Each line of a history file has an earlier timeline, where it ended, and why.
absl::StatusOr<std::vector<Timeline>> ParseHistory(absl::string_view history, int64_t current) {
  std::vector<Timeline> timelines(1);
  for (const absl::string_view line : absl::StrSplit(history, '\n')) {
    const std::vector<absl::string_view> fields =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (fields.size() < 2 || !absl::SimpleAtoi(fields[0], &timelines.back().id)) continue;
    ASSIGN_OR_RETURN(timelines.emplace_back().start, Lsn::Parse(fields[1]));
  }
  timelines.back().id = current;
  return timelines;
}

}  // namespace

absl::StatusOr<SystemIdentity> IdentifySystem(pg::ConnectOptions options) {
  options.replication = true;
  absl::StatusOr<pg::Connection> opened =
      Annotate(pg::Connection::Open(options), "could not connect to the source for replication");
  if (absl::IsUnavailable(opened.status())) return WithHint(opened.status(), kReplicationHint);
  ASSIGN_OR_RETURN(pg::Connection connection, std::move(opened));
  ASSIGN_OR_RETURN(const pg::Result system, connection.Execute("IDENTIFY_SYSTEM"));
  const int64_t timeline = system.front().Int(1);
  std::string history;
  if (timeline > 1) {
    // The history file may be missing, which is no error.
    const absl::StatusOr<pg::Result> file =
        connection.Execute(absl::StrCat("TIMELINE_HISTORY ", timeline));
    if (IsInterruption(file.status())) return file.status();
    if (file.ok()) history = file->front().Text(1);
  }
  ASSIGN_OR_RETURN(std::vector<Timeline> timelines, ParseHistory(history, timeline));
  return SystemIdentity{.system_id = system.front().Text(0),
                        .database_oid = connection.database(),
                        .timelines = std::move(timelines),
                        .server_started = connection.server_started()};
}

}  // namespace pgbarge::source
