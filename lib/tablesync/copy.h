#ifndef PGBARGE_LIB_TABLESYNC_COPY_H_
#define PGBARGE_LIB_TABLESYNC_COPY_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

// Copies the rows of the tables that are recorded as pending, and records the snapshot of each.
//
// A table is one transaction on the target, or one for each part. The parts of an unfinished table
// are deleted first; any other row in it is a refusal. Each table is locked on the source only
// while it is read, and one that is truncated or rewritten before that gets a new snapshot.
absl::Status CopyTables(const Job& job, const std::string& publication, uint64_t split_size);

absl::Status HoldsRows(const catalog::TableName& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_COPY_H_
