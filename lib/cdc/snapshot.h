// A publication's existing rows, as a transaction.
#ifndef PGBARGE_LIB_CDC_SNAPSHOT_H_
#define PGBARGE_LIB_CDC_SNAPSHOT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/change.h"
#include "lib/cdc/types/column_types.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

// Takes a snapshot of the published tables. Needs a free slot for a moment, and waits for the
// source's open transactions. Values are in text. `source` is an idle session that `connect` has
// opened.
absl::StatusOr<Transaction> TakeSnapshot(pg::Connection& source, const pg::ConnectOptions& connect,
                                         const std::string& publication,
                                         const std::shared_ptr<TableRegistry>& tables,
                                         ColumnTypes& types);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_SNAPSHOT_H_
