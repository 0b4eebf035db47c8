// Reads a logical replication slot and hands its transactions to a Sink, over one connection. Most
// programs want Consume() (consumer.h), which also sets up and reconnects.
#ifndef PGBARGE_LIB_CDC_STREAM_H_
#define PGBARGE_LIB_CDC_STREAM_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lib/cdc/sink.h"
#include "proto_decode/lsn.h"

namespace pgbarge::cdc {

struct StreamOptions {
  // A libpq connection string or URI, for a role with REPLICATION.
  std::string source;
  // Both must exist. The slot uses pgoutput, and was created after the publication.
  std::string slot;
  std::string publication;

  // The LSN that the sink has stored. If the slot is already beyond it, changes were missed and
  // Stream() refuses. If it is unset, the stream starts at the slot's confirmed_flush_lsn.
  std::optional<Lsn> start;
  // Deliver every transaction that ends at or before this LSN and no other, then return.
  std::optional<Lsn> end;

  // Ask for values in binary. A column whose type has no binary form still comes as text, but the
  // source fails on an array, range or composite of such a type.
  bool binary = true;

  // The encoding of names and text, also inside binary values. The source converts to it, and fails
  // on a character that it cannot convert.
  std::string encoding = "UTF8";

  // Bytes of changes held in memory. The rest waits in files in `spill_directory` ($TMPDIR if
  // empty). A single larger row still passes.
  uint64_t memory_limit = uint64_t{256} << 20;
  std::string spill_directory;

  // While at least `catch_up_lag` bytes of WAL behind, read through SQL decoding, which is faster.
  // That takes one more replication slot on the source, and temporary files there.
  bool catch_up = true;
  uint64_t catch_up_lag = uint64_t{16} << 20;  // From 64 kB to 1 TB.

  // Bytes in the spill directory. At this limit or on a full disk, reading pauses until the sink
  // has let go of some transactions. One that does not fit by itself ends the stream.
  std::optional<uint64_t> spill_limit;

  // A connection counts as lost after about this much silence, unless the source is at work on it.
  absl::Duration network_timeout = absl::Seconds(30);  // From 2 seconds to an hour.

  // How often the sink is flushed while it is given nothing, so that the slot follows WAL that
  // holds nothing for it.
  absl::Duration idle_flush_interval = absl::Seconds(1);
  // If set, it is kept up to date with the size of the spill files.
  std::atomic<uint64_t>* spilled_bytes = nullptr;

  bool messages = false;  // Also deliver logical decoding messages; see ConsumeOptions.

  // The locale in which the source writes money as text.
  std::string lc_monetary = "C";

  // Also read the publication in which pgbarge records the source's schema changes, and deliver
  // its rows. Otherwise those are left out, even of a publication that has all tables.
  bool schema_records = false;

  bool change_lsns = false;  // Whether to set Change::lsn.
};

// Blocks while a second thread reads from the source. Returns:
//   OK           `options.end` was reached, and the sink flushed
//   Cancelled    `stop` was requested; the sink is not flushed
//   Unavailable  the connection failed or the slot is in use; call again later
//   DataLoss     a spill file was damaged; the source still has the changes for another call
// or the sink's error, or another that says what to do.
absl::Status Stream(const StreamOptions& options, Sink& sink, const std::stop_token& stop = {});

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_STREAM_H_
