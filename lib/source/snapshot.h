// Exported snapshots, with which several sessions read one state of a database.

#ifndef PGBARGE_LIB_SOURCE_SNAPSHOT_H_
#define PGBARGE_LIB_SOURCE_SNAPSHOT_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::source {

// What a session needs to see the database as another one does.
struct SnapshotAccess {
  pg::ConnectOptions connect;
  std::string id;
};

// An exported snapshot. It is valid as long as `holder` is, whose open transaction sees it and can
// be used for catalog queries.
struct Snapshot {
  pg::Connection holder;
  SnapshotAccess access;
  // If known, the snapshot shows exactly the transactions that commit before this LSN.
  Lsn position;
};

// Exports a snapshot of the present state, with no LSN.
absl::StatusOr<Snapshot> TakeSnapshot(const pg::ConnectOptions& options);
// Exports a snapshot with its LSN. It needs a free slot for a moment, and waits for the
// transactions that have written anywhere in the cluster, until `give_up`.
absl::StatusOr<Snapshot> TakeSnapshotWithPosition(const pg::ConnectOptions& options,
                                                  const std::stop_token& give_up);

// How a table's rows are read. COPY of a table plans nothing, and so runs no code of its owner.
enum class Access { kCopy, kQuery };

// Begins a read-only transaction in the snapshot, or in a new one if the ID is empty, and locks
// `table`, as the snapshot describes it. Returns Aborted, with no transaction open, if it has since
// been dropped, renamed, truncated or rewritten, or has other partitions or lost a column: a
// snapshot does not protect a reader from those, and the table may read as empty. The transaction
// has an empty search path. End it with ROLLBACK, which undoes whatever the owner's code has done
// to the session.
absl::Status BeginReading(pg::Connection& connection, const std::string& snapshot_id,
                          const catalog::Table& table, Access access);

// Returns the FROM item with which to query `table` after BeginReading(); it needs an alias. If
// planning a query would run code of the table's owner, the rows come from a function that runs as
// the owner, and have no system columns.
std::string RowsSql(const catalog::Table& table);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SNAPSHOT_H_
