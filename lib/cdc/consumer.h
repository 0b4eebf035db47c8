// Change data capture from a PostgreSQL database into a Sink: set-up, an optional snapshot, the
// changes, and reconnecting.
#ifndef PGBARGE_LIB_CDC_CONSUMER_H_
#define PGBARGE_LIB_CDC_CONSUMER_H_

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

// When the sink is first given the existing rows, as one transaction with `is_snapshot`. The
// changes then follow from exactly there. If a snapshot is interrupted, the next call takes a new
// one.
enum class Snapshot {
  kNever,
  // For a sink that stores its LSN: take a snapshot whenever `start` is unset.
  kIfNoStart,
  // For a sink that stores no LSN: take a snapshot if the slot does not exist. The slot is created
  // once the snapshot is durable.
  kIfNoSlot,
};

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
  // other. If a snapshot is taken at a later LSN, that LSN is the end.
  std::variant<Never, Now, Lsn> end;
  Snapshot snapshot = Snapshot::kNever;

  // The publication's name. It is used as it is if it exists. Otherwise it is created for the
  // tables that are selected then, and the future partitions of those with a primary key. Empty
  // means the one that was created for the slot, or else the slot's name.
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
