// Copies the rows of tables from the source to the target, over parallel connections.
#ifndef PGBARGE_LIB_TABLESYNC_COPY_H_
#define PGBARGE_LIB_TABLESYNC_COPY_H_

#include <cstdint>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/source/snapshot.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

struct CopyOptions {
  std::string publication;
  bool has_all_actions = true;  // Whether the publication has every kind of change.
  uint64_t split_size = 0;
  bool is_captured = false;  // Whether apply carries the source's schema changes.
};

// Copies the tables that pgbarge.tables lists as pending, and records the snapshot LSN of each.
//
// A table is loaded in one target transaction. A table above `split_size` bytes is split into
// parts, with one transaction each. Rows left by an unfinished copy are deleted first, and any
// other row in a target table is an error, unless the copy is to replace it. A source table is
// locked only while it is read. If it is truncated or rewritten before that, it is copied from a
// new snapshot. With capture, a table whose shape has changed stays pending, as the target has yet
// to follow.
absl::Status CopyTables(const CopyContext& context, const CopyOptions& options);

// Copies those of `tables` that are pending from `snapshot`, as CopyTables() does, but leaves them
// pending until they have caught up. Returns those that DDL has not overtaken.
absl::StatusOr<std::set<Oid>> LoadTables(const CopyContext& context, const CopyOptions& options,
                                         source::Snapshot& snapshot, const std::set<Oid>& tables);

// Returns the error for a target table that has rows which pgbarge did not copy.
absl::Status HoldsRows(const catalog::TableName& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_COPY_H_
