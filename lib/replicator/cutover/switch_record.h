// How far a switch at PgBouncer has come, and how to let the traffic go on from there.
//
// A switch takes effect with one commit on the target. Before that it is undone, and the traffic
// goes on at the source. The cutover's process does that after an error, and its watchdog after a
// kill.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_RECORD_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_RECORD_H_

#include <map>
#include <string>
#include <vector>

#include "lib/pg/liveness.h"
#include "lib/replicator/cutover/pgbouncer.h"
#include "lib/source/publications.h"

namespace pgbarge::replicator {

struct SwitchRecord {
  // In their order. Each is recorded before its work begins.
  enum class Stage { kPausing, kEditing, kCommitting, kResuming, kDone };

  std::string ToLine() const;
  static absl::StatusOr<SwitchRecord> FromLine(absl::string_view line);

  Stage stage = Stage::kPausing;
  // Connection strings, with their passwords.
  std::string admin;
  std::string source;
  std::string target;
  std::string client_encoding;

  Destinations destinations;  // As they were before.
  std::string revert_command;
  std::map<std::string, std::string> files;  // PgBouncer's, as they were before, by their paths.
  int command_group = 0;                     // The switch command's process group, while it runs.

  std::vector<catalog::TableName> fenced;  // The tables that get their fence from this switch.
  // The sessions that commit the fence and the switch, and the ID of the latter's transaction.
  pg::SessionId source_session;
  pg::SessionId target_session;
  std::string transaction;
};

// Reads PgBouncer's file and those that it includes. Returns nothing unless all are on this
// machine, and this process may write them.
std::map<std::string, std::string> ReadConfigurationFiles(const std::string& path);

// Runs a command of the user's in a process group of its own, which `on_start` gets, and which a
// stop request kills. Its output goes to standard error.
absl::Status RunUserCommand(const std::string& flag, const std::string& command,
                            const std::stop_token& stop,
                            absl::FunctionRef<absl::Status(int)> on_start);

// Completes or undoes the switch, and resumes PgBouncer. Returns whether that now leads to the
// target. It stays paused only if it is not known to lead to the right server. No stop request
// interrupts this.
absl::StatusOr<bool> ResumeTraffic(const SwitchRecord& record);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_RECORD_H_
