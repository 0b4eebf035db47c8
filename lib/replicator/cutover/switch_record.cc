#include "lib/replicator/cutover/switch_record.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "glog/logging.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/sessions.h"
#include "lib/replicator/cutover/fence.h"
#include "nlohmann/json.hpp"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(30);

std::optional<std::string> ReadWholeFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file.is_open()) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

absl::StatusOr<pg::Connection> ConnectAgain(const SwitchRecord& record, bool to_source,
                                            const std::stop_token& stop) {
  return pg::Connection::Open({.connection_string = to_source ? record.source : record.target,
                               .client_encoding = record.client_encoding,
                               .stop = stop,
                               .name = to_source ? "the source" : "the target"});
}

absl::StatusOr<bool> HasCommitted(const SwitchRecord& record) {
  const Timeout timeout(kPatience);
  ASSIGN_OR_RETURN(pg::Connection target,
                   ConnectAgain(record, /*to_source=*/false, timeout.token()));
  RETURN_IF_ERROR(pg::EndSession(target, record.target_session));
  while (true) {
    ASSIGN_OR_RETURN(const pg::Result status,
                     target.Query("SELECT pg_xact_status($1)", {record.transaction}));
    if (status.front().Text(0) != "in progress") return status.front().Text(0) == "committed";
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(5), timeout.token()));
  }
}

absl::Status RevertFiles(const SwitchRecord& record) {
  if (record.command_group != 0) kill(-record.command_group, SIGKILL);
  if (!record.revert_command.empty()) {
    return RunUserCommand("--revert-command", record.revert_command, Timeout(kPatience).token(),
                          [](int /*group*/) { return absl::OkStatus(); });
  }
  if (record.files.empty()) return absl::FailedPreconditionError("there is no --revert-command");
  for (const auto& [path, text] : record.files) {
    // A link that the command has put there leads to a file that was not saved.
    std::error_code error;
    if (std::filesystem::is_symlink(path, error)) std::filesystem::remove(path, error);
    if (ReadWholeFile(path) == text) continue;
    std::ofstream file(path, std::ios::binary | std::ios::trunc);
    if (!(file << text << std::flush)) return SystemError(errno, "could not write " + path);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LeadsToSource(PgBouncer& pgbouncer, const SwitchRecord& record) {
  ASSIGN_OR_RETURN(PgBouncer::Entries now, pgbouncer.List());
  return absl::c_all_of(record.destinations, [&](const auto& entry) {
    return now.destinations[entry.first] == entry.second;
  });
}

// The file is reloaded only if it has to be: a command that has failed may have left half of it.
absl::Status PointBack(PgBouncer& pgbouncer, const SwitchRecord& record) {
  const absl::Status reverted = RevertFiles(record);
  LOG_IF(WARNING, !reverted.ok())
      << "PgBouncer's file may name the target, which must not get the traffic: "
      << FirstLine(reverted) << "\nHINT: Put the file back before PgBouncer is next reloaded.";
  ASSIGN_OR_RETURN(bool is_back, LeadsToSource(pgbouncer, record));
  if (!is_back) {
    RETURN_IF_ERROR(pgbouncer.Reload());
    ASSIGN_OR_RETURN(is_back, LeadsToSource(pgbouncer, record));
  }
  return is_back ? absl::OkStatus()
                 : Refusal("it does not lead to the source again",
                           "Point its file at the source, and run in its console: RELOAD;");
}

// The fence's session may still hold its locks, behind a link that is dead, or be about to commit.
absl::Status FreeSource(const SwitchRecord& record) {
  const Timeout timeout(absl::Seconds(record.stage < SwitchRecord::Stage::kCommitting ? 2 : 10));
  ASSIGN_OR_RETURN(pg::Connection source,
                   ConnectAgain(record, /*to_source=*/true, timeout.token()));
  RETURN_IF_ERROR(pg::EndSession(source, record.source_session));
  if (record.stage < SwitchRecord::Stage::kCommitting) return absl::OkStatus();
  return LiftFence(source, Collect(record.fenced, [](const catalog::TableName& name) {
                     return source::PublishedTable{.name = name};
                   }));
}

absl::StatusOr<bool> SettleAndResume(const SwitchRecord& record) {
  using enum SwitchRecord::Stage;
  bool is_switched = record.stage >= kResuming;
  if (record.stage == kCommitting) {
    const absl::StatusOr<bool> committed = HasCommitted(record);
    RETURN_IF_ERROR(WithHint(
        Annotate(committed.status(), "could not ask the target whether the switch has committed"),
        "If SELECT pg_xact_status('" + record.transaction +
            "') there says committed, it is safe to use the target. "
            "Otherwise point PgBouncer at the source, and lift the fence."));
    is_switched = *committed;
  }
  const Timeout timeout(3 * kPatience);
  ASSIGN_OR_RETURN(PgBouncer pgbouncer, PgBouncer::Connect(record.admin, timeout.token()));
  if (!is_switched && record.stage >= kEditing) {
    RETURN_IF_ERROR(PointBack(pgbouncer, record));
  }
  // The clients may reach a source that this process cannot, and a fence that stays is safe.
  const absl::Status freed = is_switched ? absl::OkStatus() : FreeSource(record);
  LOG_IF(WARNING, !freed.ok()) << "the source may still be locked or fenced: " << freed.message();
  for (const auto& [entry, destination] : record.destinations) {
    RETURN_IF_ERROR(pgbouncer.Resume(entry));
  }
  return is_switched;
}

}  // namespace

// CBOR, unlike JSON's text, takes any bytes.
std::string SwitchRecord::ToLine() const {
  nlohmann::json entries = nlohmann::json::array();
  for (const auto& [entry, to] : destinations)
    entries.push_back({entry, to.host, to.port, to.database});
  const auto tables = Collect(
      fenced, [](const catalog::TableName& table) { return std::pair(table.schema, table.name); });
  std::string bytes;
  nlohmann::json::to_cbor(
      nlohmann::json::array({stage, admin, source, target, client_encoding, entries, revert_command,
                             files, command_group, tables, source_session.pid,
                             source_session.started, target_session.pid, target_session.started,
                             transaction}),
      bytes);
  return absl::Base64Escape(bytes) + "\n";
}

absl::StatusOr<SwitchRecord> SwitchRecord::FromLine(absl::string_view line) {
  std::string bytes;
  absl::Base64Unescape(line, &bytes);
  const nlohmann::json fields =
      nlohmann::json::from_cbor(bytes, /*strict=*/true, /*allow_exceptions=*/false);
  if (!fields.is_array() || fields.size() != 15)
    return absl::InvalidArgumentError("this is for pgbarge cutover to run");
  SwitchRecord record = {.stage = fields[0],
                         .admin = fields[1],
                         .source = fields[2],
                         .target = fields[3],
                         .client_encoding = fields[4],
                         .revert_command = fields[6],
                         .files = fields[7],
                         .command_group = fields[8],
                         .source_session = {fields[10], fields[11]},
                         .target_session = {fields[12], fields[13]},
                         .transaction = fields[14]};
  for (const nlohmann::json& entry : fields[5])
    record.destinations[entry[0]] = {entry[1], entry[2], entry[3]};
  for (const nlohmann::json& table : fields[9]) record.fenced.push_back({table[0], table[1]});
  return record;
}

std::map<std::string, std::string> ReadConfigurationFiles(const std::string& path) {
  std::map<std::string, std::string> files;
  for (std::vector<std::string> unread = {path}; !unread.empty();) {
    const std::string next = unread.back();
    unread.pop_back();
    const std::optional<std::string> text = ReadWholeFile(next);
    // A relative path starts from PgBouncer's directory, which is not known. A link may be turned.
    std::error_code error;
    if (!text || next[0] != '/' || access(next.c_str(), W_OK) != 0 ||
        std::filesystem::is_symlink(next, error))
      return {};
    if (!files.emplace(next, *text).second) continue;
    for (absl::string_view line : absl::StrSplit(*text, '\n')) {
      line = absl::StripAsciiWhitespace(line);
      if (absl::ConsumePrefix(&line, "%include"))
        unread.emplace_back(absl::StripAsciiWhitespace(line));
    }
  }
  return files;
}

absl::Status RunUserCommand(const std::string& flag, const std::string& command,
                            const std::stop_token& stop,
                            absl::FunctionRef<absl::Status(int)> on_start) {
  ASSIGN_OR_RETURN(const pid_t pid, Spawn({.arguments = {"/bin/sh", "-c", command},
                                           .output = STDERR_FILENO,
                                           .errors = STDERR_FILENO,
                                           .leads_group = true}));
  absl::Status going = on_start(pid);
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    going.Update(Sleep(absl::Milliseconds(1), stop));
    if (!going.ok()) kill(-pid, SIGKILL);
  }
  RETURN_IF_ERROR(going);
  if (status == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      WIFEXITED(status) ? absl::StrCat(flag, " has exited with ", WEXITSTATUS(status))
                        : absl::StrCat(flag, " was ended by signal ", WTERMSIG(status)));
}

absl::StatusOr<bool> ResumeTraffic(const SwitchRecord& record) {
  absl::StatusOr<bool> is_switched = SettleAndResume(record);
  if (is_switched.ok()) return is_switched;
  return WithHint(WithCode(Annotate(is_switched.status(), "PgBouncer is still paused"),
                           absl::StatusCode::kFailedPrecondition),
                  "Then run in its console: RESUME " + record.destinations.begin()->first + ";");
}

}  // namespace pgbarge::replicator
