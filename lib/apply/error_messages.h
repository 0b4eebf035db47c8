// Tells the operator why the target does not take a change. A conflict is AlreadyExists.
#ifndef PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_
#define PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "lib/apply/plan/operation.h"
#include "lib/apply/plan/policy.h"
#include "lib/pg/result.h"

namespace pgbarge::apply {

// For an `error` from writing `operation` alone. NeedsText for a value that the target might take
// as text, and Unavailable if another session got in the way.
absl::Status ExplainFailure(const Operation& operation, const std::string& key,
                            const absl::Status& error);

// For a `clash` that a settlement (deferrable.h) found.
absl::Status ExplainDeferredClash(const TablePlan& plan, const pg::Row& clash,
                                  OnConflict on_conflict);

// For pg::IsServerTrouble() while the source transaction at `commit_lsn` was written alone.
absl::Status ExplainServerTrouble(Lsn commit_lsn, const absl::Status& error);

// Says that all before the source transaction at `commit_lsn` is applied, and nothing of it.
absl::Status StoppedAt(Lsn commit_lsn, const absl::Status& rejection);
// The commit LSN that was given to StoppedAt(), if that made `status`.
std::optional<Lsn> WhereItStopped(const absl::Status& status);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_ERROR_MESSAGES_H_
