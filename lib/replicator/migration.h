// Watching a replication, proving it right, and ending it: pgbarge status, verify and cutover.

#ifndef PGBARGE_LIB_REPLICATOR_MIGRATION_H_
#define PGBARGE_LIB_REPLICATOR_MIGRATION_H_

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

struct StatusReport {
  Phase phase = Phase::kSettingUp;
  bool running = false;  // Whether a process is connected to the target for this replication.
  // When and why the last process stopped. Unset while it runs, and if it was killed or could not
  // reach the target.
  std::optional<absl::Time> stopped_at;
  std::string stop_reason;

  std::vector<TableProgress> tables;  // All that are replicated.
  uint64_t steps_left = 0;            // Statements for the schema, indexes and so on.

  Lsn position;
  // Unset if the source cannot be reached, or has no slot.
  std::optional<uint64_t> lag_bytes;
  std::optional<absl::Duration> lag;
  std::optional<uint64_t> retained_wal_bytes;

  uint64_t conflicts = 0;
  // Blockers are what keeps Replicate() from going on. Warnings include the tables that are not
  // replicated, and schema drift.
  std::vector<Finding> findings;

  Ddl ddl = Ddl::kOff;
  bool is_captured = false;  // Whether schema changes are being carried.

  // A process waits for the source, and `stop_reason` says why. It does not count as `running`.
  bool reconnecting = false;
  // If false, the target cannot be reached. Only what the slot shows is set then, and `position` is
  // the last that was confirmed to it.
  bool knows_target = true;
  std::optional<uint64_t> safe_wal_bytes;  // As in Progress.
  // Whether replication could go on after a standby's promotion. Unset if the source has none.
  std::optional<bool> survives_promotion;
};

// Whether a finding of Inspect() calls for a person: it stops replication or soon will, or means
// that the target lacks something.
bool NeedsAttention(const Finding& finding);

// Changes nothing. Refuses if the target has no replication of the slot.
absl::StatusOr<StatusReport> Inspect(const Options& options, const std::stop_token& stop = {});

struct VerifyOptions {
  // The most differing rows to list for each table. All rows that differ are counted.
  uint64_t most_keys = 20;
  // How long apply may be paused while the source's open transactions keep a snapshot waiting.
  absl::Duration timeout = absl::Seconds(60);
  // Whether to write the rows that differ, and record each in table pgbarge.conflicts. No keys are
  // listed then.
  bool repair = false;
  uint64_t rows_per_second = 0;  // The most that each server reads, roughly. 0 for no limit.
};

struct RowDifference {
  enum class Kind { kMissing, kExtra, kChanged };  // kMissing: the target lacks the row.

  Kind kind = Kind::kMissing;
  std::string key;  // As in (id)=(7). For a table without a key, the start of the whole row.
};

struct TableVerdict {
  bool is_equal() const { return problem.empty() && missing + extra + changed == 0; }

  std::string name;
  std::string problem;  // Why the rows could not be compared, such as a missing column.
  uint64_t source_rows = 0;
  uint64_t target_rows = 0;
  uint64_t missing = 0;
  uint64_t extra = 0;
  uint64_t changed = 0;
  std::vector<RowDifference> rows;
  uint32_t oid = 0;          // On the source. 0 for a parent that differs only in its partitions.
  bool is_repaired = false;  // The rows that are counted as different have been written.
};

struct Verdict {
  std::vector<TableVerdict> tables;
  std::optional<Lsn> position;  // Set if both sides were compared as of this LSN.
  // Nothing was applying, and the source has changes that may account for the differences.
  bool changes_waiting = false;
  // Large objects that have changed on the source since they were sent. That is no difference, as
  // the cutover sends them. Those that differ otherwise are in `tables`, as pg_largeobject.
  uint64_t large_objects_waiting = 0;
};

// Compares every row of the replicated tables, and of those that are selected but not replicated;
// or of all the source's tables, if the target has no replication of the slot. The selection in
// `options` narrows that. A running Replicate() is paused briefly, so that the source may be
// written meanwhile. It writes only under `verify.repair`. A difference is not an error.
absl::StatusOr<Verdict> Verify(const Options& options, const VerifyOptions& verify = {},
                               const std::stop_token& stop = {});

// Switches the application's traffic at PgBouncer, while it keeps writing.
struct PgBouncerOptions {
  std::string admin;  // The connection string of its console, for one of its admin_users.
  // Run by /bin/sh. The first points PgBouncer's file at the target, and the second back at the
  // source. Without the second, the file's old text is written back, if it is on this machine.
  std::string switch_command;
  std::string revert_command;
  // Its entries for the source, and the target's HOST:PORT as it has that. By default, both are
  // found by the addresses at which pgbarge reaches the servers.
  std::vector<std::string> databases;
  std::string target_address;
  // How long clients may wait before the switch is given up.
  absl::Duration pause_timeout = absl::Seconds(10);
  // A program and its arguments, which calls WatchSwitch(). Without one, PgBouncer stays paused if
  // this process is killed.
  std::vector<std::string> watchdog;
};

struct CutoverOptions {
  absl::Duration timeout = absl::Seconds(60);  // How long the target may take to catch up.
  uint64_t sequence_gap = 0;                   // How many values each sequence skips on the target.
  bool refresh = true;                         // Whether to refresh materialized views.
  // The words of --accept-missing: findings that are not to block the cutover. Each is given as its
  // fix suggests, or by the finding's name or object.
  std::vector<std::string> accept_missing;
  // Ends this direction, and sets up replication from the target back to the source.
  bool reverse = false;
  std::optional<PgBouncerOptions> pgbouncer;
  // Runs the checks and times the last steps while the application writes. Changes and pauses
  // nothing.
  bool dry_run = false;
};

struct CutoverReport {
  // Whether it is safe to switch. If not, the blockers say why, and another call may follow.
  bool ok = false;
  std::vector<Finding> findings;  // Blockers first.
  Lsn position;
  uint64_t sequences = 0;
  uint64_t materialized_views = 0;
  bool reversed = false;  // The slot is gone, and one on the target awaits Replicate().
  // Triggers reject writes on the source. If false, the source's database is read-only.
  bool fenced = false;

  // How many were sent or removed, and how many unlogged and extensions' tables were copied.
  uint64_t large_objects = 0;
  uint64_t whole_tables = 0;
  bool switched = false;  // PgBouncer now leads to the target.
  // For how long PgBouncer was paused. After a dry run: how long the steps took that it could time.
  std::optional<absl::Duration> pause;
};

// Call this once writes to the source have stopped, or give it PgBouncer to stop them. It waits
// until the target has everything, applying it if nobody else does, brings up to date what no
// publication carries, such as sequences, and fences the source's replicated tables with triggers
// that reject writes. Without `reverse`, the replication stays until Drop().
absl::StatusOr<CutoverReport> CutOver(const Options& options, const CutoverOptions& cutover = {},
                                      const std::stop_token& stop = {});

// The work of PgBouncerOptions::watchdog, which gets a socket as its standard input. It returns
// once CutOver() is done with PgBouncer. If that process dies first, it lets the traffic go on.
absl::Status WatchSwitch(int socket);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_MIGRATION_H_
