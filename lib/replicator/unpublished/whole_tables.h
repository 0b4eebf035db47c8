// Sends the rows of the tables that cannot be published: unlogged ones, and those of an extension
// that only an administrator owns. A table that has changed is sent whole.
#ifndef PGBARGE_LIB_REPLICATOR_UNPUBLISHED_WHOLE_TABLES_H_
#define PGBARGE_LIB_REPLICATOR_UNPUBLISHED_WHOLE_TABLES_H_

#include <string>
#include <vector>

#include "lib/catalog/tables.h"
#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/replicator/unpublished/sessions.h"

namespace pgbarge::replicator {

struct WholeTable {
  // The warning that it is not sent, as `reason` says.
  Finding NotSent(absl::string_view reason, absl::string_view hint) const;

  Oid oid = 0;
  catalog::TableName name;
  bool is_unlogged = false;
  uint64_t bytes = 0;     // 0 only if it has no rows.
  bool is_owned = false;  // The role can act as its owner.
  // Why it cannot be sent, as far as the source can tell, and the fix.
  std::string obstacle;
  std::string fix;
};

// Returns those that the replication has selected.
absl::StatusOr<std::vector<WholeTable>> ListWholeTables(pg::Connection& source,
                                                        const state::Replication& replication);

// Replaces the rows of each of `tables` that has changed on the source since the last call. One
// that the target has filled or changed itself stays as it is, and is a finding. One with an
// obstacle is passed over. Returns how many were sent, or would be.
absl::StatusOr<uint64_t> SendWholeTables(Sessions& sessions, const std::vector<WholeTable>& tables,
                                         Sending sending, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_UNPUBLISHED_WHOLE_TABLES_H_
