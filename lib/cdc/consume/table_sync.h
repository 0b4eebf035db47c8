// The existing rows of published tables, as transactions: a snapshot, or a table sync.
#ifndef PGBARGE_LIB_CDC_CONSUME_TABLE_SYNC_H_
#define PGBARGE_LIB_CDC_CONSUME_TABLE_SYNC_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/change.h"
#include "lib/cdc/types/column_types.h"
#include "lib/pg/connection.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {

struct SyncRequest {
  pg::ConnectOptions connect;
  std::stop_token give_up;  // Ends the wait for open transactions and for locks.
  std::string publication;
  // The tables to read. With `is_snapshot`, it is all that are published.
  std::map<Oid, Sync> tables;
  bool is_snapshot = false;
  bool leaves_out_outbox = false;
  bool in_parts = false;
  bool truncates = true;  // Whether the sink may have rows of the tables.
};

class SyncRows;

// Some tables' rows, whose values are in text.
struct SyncPart {
  // Reads the rows into `spool` now, so that no table stays locked at the pace of the sink. Returns
  // Aborted if DDL has changed a table since the snapshot.
  absl::Status ReadAhead(spool::Spool& spool) const;

  // The source's process that is reading the rows, or 0. Any thread may ask.
  int reader_pid() const;
  // Whether a ForEach() has failed in reading from the source, and not in its visitor.
  bool has_failed_to_read() const;

  Transaction transaction;
  std::vector<Oid> tables;
  std::shared_ptr<SyncRows> rows;
};

// Takes a snapshot, which needs a free slot for a moment, and returns at least one part. The
// snapshot shows the transactions that end at or before the first part's `commit_lsn`, and no
// commit lies between that and the last part's `end_lsn`. `types` must not be in use on another
// thread.
absl::StatusOr<std::vector<SyncPart>> PlanSync(const SyncRequest& request,
                                               const std::shared_ptr<TableRegistry>& tables,
                                               ColumnTypes& types);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_TABLE_SYNC_H_
