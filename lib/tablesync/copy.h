// Copies the rows of tables from the source to the target, over parallel connections.
#ifndef PGBARGE_LIB_TABLESYNC_COPY_H_
#define PGBARGE_LIB_TABLESYNC_COPY_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

// Copies the tables that pgbarge.tables lists as pending, and records the snapshot LSN of each.
//
// A table is loaded in one target transaction. A table above `split_size` bytes is split into
// parts, with one transaction each. Rows left by an unfinished copy are deleted first, and any
// other row in a target table is an error. A source table is locked only while it is read. If it is
// truncated or rewritten before that, it is copied from a new snapshot.
absl::Status CopyTables(const CopyContext& context, const std::string& publication,
                        uint64_t split_size);

// Returns the error for a target table that has rows which pgbarge did not copy.
absl::Status HoldsRows(const catalog::TableName& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_COPY_H_
