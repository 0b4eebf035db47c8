// Change data capture from a PostgreSQL database into a Sink: set-up, an optional snapshot, the
// changes, and reconnecting.
#ifndef PGBARGE_LIB_CDC_CONSUMER_H_
#define PGBARGE_LIB_CDC_CONSUMER_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lib/cdc/sink.h"
#include "proto_decode/lsn.h"

namespace pgbarge::cdc {

// Values for ConsumeOptions::end, besides an LSN. With Never, reading goes on until it is stopped.
struct Never {};
struct Now {};  // Every commit that is visible on the source at the start.

// What becomes of a table without a replica identity, whose UPDATE and DELETE would fail on the
// source once it is published.
enum class Keyless {
  kRefuse,
  kFull,  // It gets REPLICA IDENTITY FULL, until the slot is dropped through pgbarge.
};

// Whether to use capture: the event triggers that record the source's schema changes, and publish
// each new table within its CREATE. Without it, the source's catalog is polled.
enum class Ddl {
  kAuto,     // If the role may install it on the source, or use one that is there.
  kRequire,  // Refuse unless it can be used.
  kOff,      // Never. In a replication, a table that differs after DDL is then an error.
};

// When the sink is first given the existing rows, as one transaction with `is_snapshot`. The
// changes then follow from exactly there. If a snapshot is interrupted, the next call finishes it,
// whatever its options say.
enum class Snapshot {
  kNever,
  // For a sink that stores its LSN: take a snapshot whenever `start` is unset.
  kIfNoStart,
  // For a sink that stores no LSN: take a snapshot if the slot does not exist.
  kIfNoSlot,
};

// The state of a running Consume(), which any thread may read. Counts are since its start.
struct Counters {
  std::atomic<bool> connected = false;
  std::atomic<uint64_t> transactions = 0;
  std::atomic<uint64_t> reconnects = 0;
  std::atomic<uint64_t> spill_bytes = 0;  // On disk now.
  std::atomic<uint64_t> tables_synced = 0;
  // When the oldest transaction was committed that the sink has been given and has not made
  // durable, in microseconds since 1970. 0 if there is none.
  std::atomic<int64_t> oldest_commit_micros = 0;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): callers depend on the fields' order.
struct ConsumeOptions {
  // A libpq connection string or URI, for a role with REPLICATION.
  std::string source;
  // The replication slot. It retains the source's WAL until the sink has it, also while nothing
  // runs: see `pgbarge drop`. It is created at the first start. Each consumer needs its own.
  std::string slot = "pgbarge";

  // The LSN that the sink has stored, if any. If the slot is beyond it or is gone, changes were
  // missed, and Consume() refuses. If it is unset or 0/0, reading starts at the slot's
  // confirmed_flush_lsn.
  std::optional<Lsn> start;
  // Return once every transaction that ends at or before this LSN is durable, having delivered no
  // other. If a snapshot or a table sync is taken at a later LSN, that LSN is the end.
  std::variant<Never, Now, Lsn> end;
  Snapshot snapshot = Snapshot::kNever;

  // A publication that exists, to be used as it is. Empty means the one that the slot has read
  // before, or else one with the slot's name, which is created if it is missing. A publication that
  // pgbarge has created gains each new table that is selected.
  std::string publication;
  // Comma-separated patterns, as for pg_dump --table. With both empty, the first
  // start selects all tables, and later ones keep its selection.
  std::string tables;
  std::string excluded_tables;
  Keyless keyless = Keyless::kRefuse;

  // Deliver what pg_logical_emit_message() is given anywhere in the database. The source then
  // sends no transaction before its commit, which makes a large one slower.
  bool messages = false;
  // Ask for values in binary, which is less work for the source. Some may still come as text.
  bool binary = false;

  // Bytes of changes held in memory, at least 1 MB. The rest waits in `spill_directory` ($TMPDIR if
  // empty), and at `spill_limit` reading pauses. A single larger row still passes.
  uint64_t memory_limit = uint64_t{256} << 20;
  std::string spill_directory;
  std::optional<uint64_t> spill_limit;

  // While at least `catch_up_lag` bytes of WAL behind, read through SQL decoding, which is faster.
  // That takes one more replication slot on the source, and temporary files there.
  bool catch_up = true;
  uint64_t catch_up_lag = uint64_t{16} << 20;  // From 64 kB to 1 TB.

  // A connection counts as lost after about this much silence, unless the source is at work on it.
  absl::Duration network_timeout = absl::Seconds(30);  // From 2 seconds to an hour.

  bool create_publication = false;  // Create `publication` if it is missing.
  // Go on although the publication was altered or lacks a table, and take it as it is.
  bool accept_publication = false;

  // Unset means what the source remembers. That is kAuto if pgbarge has created the slot.
  std::optional<Ddl> ddl;
  bool schema_changes = false;  // Deliver a change of kind kSchema for each captured command.
  // Send a table's rows again after DDL has renamed the table or changed its values.
  bool sync_altered_tables = true;
  // Deliver a large snapshot in parts: the first with `is_snapshot`, and the others as table syncs.
  // After an interruption, only the parts that were not durable come again, each table after a
  // truncate.
  bool split_snapshot = false;

  bool change_lsns = false;      // Whether to set Change::lsn.
  Counters* counters = nullptr;  // If set, it is kept up to date.
  bool names_flags = false;      // Errors name the flags of pgbarge, in place of these options.
};

// Blocks, and calls `sink` on this thread while another one reads from the source. Names and text
// are in UTF-8, but as they are stored for a SQL_ASCII database. It logs through glog.
//
// Once set up, it reconnects whenever the source goes away, and no transaction comes twice within
// one call. At a stop request it flushes the sink, unless a call of the sink is cut short by it.
//
// Returns OK at `options.end` or a stop request. After any error, another call resumes:
//   InvalidArgument  an option is wrong
//   Unavailable      the source cannot be reached at the start, or the slot is in use
// or the sink's error, which is never tried again, or another that says what to do.
absl::Status Consume(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop = {});

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUMER_H_
