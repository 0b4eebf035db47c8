// Builds the errors that tell the operator why the target rejects a change. A unique or exclusion
// conflict has the code AlreadyExists.
#ifndef PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_
#define PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "lib/apply/plan/operation.h"
#include "lib/apply/plan/policy.h"
#include "lib/pg/result.h"

namespace pgbarge::apply {

// Explains the `error` from writing `operation` by itself. `key` is the row's key as text, or
// empty. Returns Retry::kInText if the target might accept the value as text, and Unavailable if
// another session is changing the row.
absl::Status ExplainFailure(const Operation& operation, const std::string& key,
                            const absl::Status& error);

// Explains the violation of a deferrable constraint. `conflict` is the row that
// BuildDeferredCheck() of sql/deferrable.h selected.
absl::Status ExplainDeferredConflict(const TablePlan& plan, const pg::Row& conflict,
                                     OnConflict on_conflict);

// Explains an `error` for which pg::IsServerTrouble() holds, and which occurred although the source
// transaction at `commit_lsn` was alone in its batch.
absl::Status ExplainServerTrouble(Lsn commit_lsn, const absl::Status& error);

// Adds to `rejection` that replication stopped at the source transaction with `commit_lsn`: all
// earlier transactions are applied, and nothing of this one.
absl::Status StoppedAt(Lsn commit_lsn, const absl::Status& rejection);
// Returns the source's OID of the table whose change the target has rejected, or 0.
Oid RejectedTable(const absl::Status& status);
absl::Status WithRejectedTable(absl::Status status, const Operation& operation);

// Returns the commit LSN in a status made by StoppedAt(), and nothing for any other status.
std::optional<Lsn> StoppedAtLsn(const absl::Status& status);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_
