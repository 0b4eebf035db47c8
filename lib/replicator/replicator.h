// Replicates one PostgreSQL database into another: what pgbarge's commands do, as functions.
//
// Each function blocks until it is done or stopped, and keeps nothing of its arguments. Several may
// run at once, on different threads.
#ifndef PGBARGE_LIB_REPLICATOR_REPLICATOR_H_
#define PGBARGE_LIB_REPLICATOR_REPLICATOR_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/consumer.h"
#include "lib/source/finding.h"
#include "proto_decode/lsn.h"

namespace pgbarge::replicator {

using Never = cdc::Never;
using Now = cdc::Now;
using Keyless = cdc::Keyless;
using Ddl = cdc::Ddl;

// What becomes of a change that violates a unique or exclusion constraint on the target. A missing
// row stops nothing. All that is skipped or overwritten is recorded in table pgbarge.conflicts.
enum class OnConflict {
  kStop,
  kSkip,       // The target's row stays.
  kOverwrite,  // The source's row wins. An update of a missing row inserts it, if it is complete.
};

enum class Phase {
  kSettingUp,
  kCopying,   // The schema and the rows.
  kIndexing,  // Indexes, constraints and statistics.
  kReplicating,
  kFinished,  // A cutover has ended this direction.
};

struct TableProgress {
  enum class State { kWaiting, kCopying, kCopied };

  std::string name;  // As in public.orders.
  State state = State::kWaiting;
  uint64_t rows = 0;
  uint64_t bytes = 0;   // As sent, which is not the size on disk.
  double fraction = 0;  // An estimate, below 1 until the table is copied.
};

// The state of a running Replicate(). Counts are since its start.
struct Progress {
  Phase phase = Phase::kSettingUp;
  bool connected = false;  // False while it waits to reconnect.

  // These fields describe the current or last table sync.
  std::vector<TableProgress> copying;  // The tables that are being copied now.
  uint64_t tables = 0;
  uint64_t tables_copied = 0;
  double copy_fraction = 0;  // By size.
  uint64_t copied_rows = 0;
  uint64_t copied_bytes = 0;
  uint64_t steps = 0;  // Statements that create the schema, indexes and so on.
  uint64_t steps_done = 0;

  Lsn position;
  // These two are unset until the source has been queried. While it is unreachable, they keep their
  // last values.
  std::optional<uint64_t> lag_bytes;
  std::optional<uint64_t> retained_wal_bytes;
  // How much more WAL the source may write before it invalidates the slot. Unset without a limit.
  std::optional<uint64_t> safe_wal_bytes;
  absl::Duration lag;  // The age of the source's state that the target shows.

  uint64_t transactions = 0;
  uint64_t changes = 0;
  uint64_t conflicts = 0;
  uint64_t batches = 0;
  uint64_t fallbacks = 0;    // Batched writes that had to be repeated by a slower, safer method.
  uint64_t spill_bytes = 0;  // On disk now.
  uint64_t reconnects = 0;
  uint64_t schema_changes = 0;  // Commands that were carried.
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): callers depend on the fields' order.
struct Options {
  // libpq connection strings or URIs.
  std::string source;
  std::string target;

  // Names the slot on the source, and this replication on the target.
  std::string slot = "pgbarge";
  // A publication that exists, to be used as it is. Empty means the one remembered on the target
  // or, at the first start, one with the slot's name, which is created if it is missing.
  std::string publication;
  // Whether to copy the schema and the existing rows. It matters only at the first start. False
  // says that the target has the tables and their rows already. A table that is added later is
  // copied either way.
  bool copy_data = true;

  // Return once every transaction that ends at or before this LSN is durable, having applied no
  // other. If a table has to be copied or compared at a later LSN, it goes on until that is done.
  std::variant<Never, Now, Lsn> end;

  // Bytes of changes held in memory; at least 1 MB. The rest waits in `spill_directory` ($TMPDIR if
  // empty).
  uint64_t memory_limit = uint64_t{256} << 20;
  std::string spill_directory;

  // While at least `catch_up_lag` bytes of WAL behind, read through SQL decoding, which is faster.
  // That takes one more replication slot on the source, and temporary files there.
  bool catch_up = true;
  uint64_t catch_up_lag = uint64_t{16} << 20;  // From 64 kB to 1 TB.

  OnConflict on_conflict = OnConflict::kStop;

  // Comma-separated patterns, as for pg_dump --table. A table brings its partitions. With both
  // empty, the remembered selection holds or, at the first start, all tables are selected.
  std::string tables;
  std::string excluded_tables;
  Keyless keyless = Keyless::kRefuse;

  // Bytes in the spill directory. At this limit or on a full disk, reading pauses while applying
  // frees space. A transaction that does not fit by itself is an error.
  std::optional<uint64_t> spill_limit;
  // A connection counts as lost after about this much silence, unless the server is at work on it.
  absl::Duration network_timeout = absl::Seconds(30);  // From 2 seconds to an hour.

  // Connections to each end for copying, indexing and verifying, up to 64. 0 means one for each
  // core, and at most 8.
  int jobs = 0;
  // What the schema's copy leaves out. The first start's choice is remembered.
  bool no_owner = false;
  bool no_acl = false;
  std::string pg_dump;  // The path of pg_dump. If empty, one that fits the source is found.
  // A larger table is copied in parts, over several connections. At least 64 kB.
  uint64_t split_size = uint64_t{1} << 30;

  // Called a few times a second and once at the end, on another thread, and never twice at once.
  // Setting it takes one more connection to the source.
  std::function<void(const Progress&)> on_progress;

  // One statement for each change, in the source's order. Slower, and for comparison.
  bool row_by_row = false;

  // Unset means what the target remembers or, at the first start, kAuto.
  std::optional<Ddl> ddl;

  // Connections that write to the target at once, up to 64. With more than one, a reader of the
  // target may see a source transaction in part.
  int writers = 1;
  // The most connections that read ahead on the target while it waits for its disk, up to 64.
  int readers = 16;

  // If `source` is a standby: its primary, where the publication, capture and the fence go. Rows
  // and changes are still read from the standby. It is not used once that has been promoted.
  std::string primary;
  // Whether to create the source's roles that the target lacks. Once set, it is remembered.
  bool roles = false;
  // Comma-separated names of extensions that the target is to do without. It is remembered.
  std::string excluded_extensions;

  // Whether to wait also for a server that cannot be reached at the start.
  bool waits_for_servers = false;
  // Refuse unless the target knows the replication, so that one that was dropped stays dropped.
  bool must_resume = false;

  // These take the values of the flags --rename-schema, --rename-table, --where, --exclude-columns,
  // --exclude-table-data and --shared-by. An empty one means what the target remembers.
  std::vector<std::string> renamed_schemas;
  std::vector<std::string> renamed_tables;
  std::vector<std::string> row_filters;
  std::vector<std::string> excluded_columns;
  std::vector<std::string> excluded_table_data;
  std::vector<std::string> shared_by;
  // Whether those, `tables` and `excluded_tables` may replace what is remembered. A value of only
  // spaces clears it.
  bool reselect = false;

  bool create_publication = false;  // Create `publication` if it is missing.
  bool names_flags = false;         // Errors name the flags of pgbarge, in place of these options.
};

struct Summary {
  bool reached_end = false;  // If false, it ended at a stop request.
  Lsn position;              // As stored on the target; 0/0 if stopped before that was read.
  // What this call committed.
  uint64_t transactions = 0;
  uint64_t changes = 0;
  uint64_t conflicts = 0;
};

using Finding = source::Finding;

// Lists all that stands in the way of Replicate() with these options, blockers first; what will not
// be replicated; and notes on failover and on the downtime. Changes nothing. A server that cannot
// be reached is a finding, not an error.
absl::StatusOr<std::vector<Finding>> Check(const Options& options,
                                           const std::stop_token& stop = {});

// Refuses at any blocker, sets up and copies what is missing, then applies changes until
// `options.end` or a stop request. Once it has started, it reconnects whenever a server goes away.
// It logs through glog.
//
// After any error, a call with the same options resumes. The message says what to do first:
//   InvalidArgument  an option is wrong
//   AlreadyExists    a change conflicts with a row on the target; all before it is applied
absl::StatusOr<Summary> Replicate(const Options& options, const std::stop_token& stop = {});

// For an error of Replicate(): the commit LSN of the source transaction that the target rejects.
std::optional<Lsn> RejectedTransaction(const absl::Status& error);

// For an error of Replicate(): whether the target rejects a schema change, and not a row.
bool IsRejectedSchemaChange(const absl::Status& error);

// As Skip(), but only the transaction's schema changes are left out. Its rows are applied.
absl::Status SkipSchemaChanges(const Options& options, Lsn commit_lsn,
                               const std::stop_token& stop = {});

// Returns the SQL with which an administrator installs capture on the source, for the role of
// `options.source` to use.
absl::StatusOr<std::string> CaptureSql(const Options& options, const std::stop_token& stop = {});

// Marks the source transaction that commits at `commit_lsn`, so that Replicate() leaves all of it
// out. Refuses if the target is beyond it. Of `options`, it uses only the target and the slot.
absl::Status Skip(const Options& options, Lsn commit_lsn, const std::stop_token& stop = {});

// Leaves a request to copy the tables again that `options.tables` and `options.excluded_tables`
// select, and returns their names. The running or the next Replicate() carries it out.
absl::StatusOr<std::vector<std::string>> Recopy(const Options& options,
                                                const std::stop_token& stop = {});

// Gives a replication a new slot and, if it is pgbarge's own, a new publication. It then writes the
// rows that differ, as a repair by Verify() does, and catches up. Once it has begun, Replicate()
// can finish it too.
absl::StatusOr<Summary> Resync(const Options& options, const std::stop_token& stop = {});

// Removes the slot and whatever else pgbarge made or changed for it, and returns a line for each
// thing that it removed or kept. Replicated rows and recorded conflicts stay. Refuses while the
// slot is in use, or if the target does not know it. After an error, another call finishes the job.
//
// Of `options`, it uses the two ends and the slot. With no target it frees only the source, and
// with no source it only makes the target forget the replication.
absl::StatusOr<std::vector<std::string>> Drop(const Options& options,
                                              const std::stop_token& stop = {});

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_REPLICATOR_H_
