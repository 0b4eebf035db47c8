// Converts PostgreSQL and libpq errors to absl::Status, and classifies them by SQLSTATE.
#ifndef PGBARGE_LIB_PG_ERROR_H_
#define PGBARGE_LIB_PG_ERROR_H_

#include <libpq-fe.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace pgbarge::pg {

namespace sqlstate {
inline constexpr absl::string_view kPrivilegeNotGranted = "01007";
inline constexpr absl::string_view kDivisionByZero = "22012";
inline constexpr absl::string_view kUniqueViolation = "23505";
inline constexpr absl::string_view kCheckViolation = "23514";
inline constexpr absl::string_view kExclusionViolation = "23P01";
inline constexpr absl::string_view kInvalidRegularExpression = "2201B";
inline constexpr absl::string_view kReadOnlyTransaction = "25006";
inline constexpr absl::string_view kDeadlockDetected = "40P01";
inline constexpr absl::string_view kInsufficientPrivilege = "42501";
inline constexpr absl::string_view kForeignKeyViolation = "23503";
inline constexpr absl::string_view kUndefinedColumn = "42703";
inline constexpr absl::string_view kUndefinedTable = "42P01";
inline constexpr absl::string_view kUndefinedObject = "42704";
inline constexpr absl::string_view kDuplicateObject = "42710";
inline constexpr absl::string_view kCannotCoerce = "42846";
inline constexpr absl::string_view kUndefinedFunction = "42883";
inline constexpr absl::string_view kOutOfMemory = "53200";
inline constexpr absl::string_view kObjectNotInPrerequisiteState = "55000";
inline constexpr absl::string_view kObjectInUse = "55006";
inline constexpr absl::string_view kLockNotAvailable = "55P03";
}  // namespace sqlstate

// The error or notice in `result`, with its detail and hint. The code is Unavailable where trying
// again may help, and FailedPrecondition otherwise.
absl::Status ResultError(const PGresult* result);

// libpq's own last error, on one line. It is Unavailable, unless this process is out of memory.
absl::Status ConnectionError(const PGconn* connection);

// Returns what `work` does or, if this process runs out of memory in it, an error with the SQLSTATE
// that a server would give.
absl::Status CatchOutOfMemory(absl::FunctionRef<absl::Status()> work);

// The SQLSTATE behind `status`, or "" if it did not come from a server.
std::string SqlState(const absl::Status& status);

// Returns an error for which LostLockWait() holds. It is for a lock timeout in another program,
// such as pg_dump.
absl::Status LockWaitError(absl::string_view message);

// Whether the error is a lock timeout or a deadlock.
bool LostLockWait(const absl::Status& status);

// Whether a connection can still be used after this outcome of a call on it.
bool LeavesConnectionUsable(const absl::Status& status);

// Whether the error is of class "data exception" or "integrity constraint violation".
bool IsAboutAValue(const absl::Status& status);

// Whether the server is out of memory, locks or another resource, or has an I/O error or corrupt
// data. Such an error is not caused by the rows that it was given.
bool IsServerTrouble(const absl::Status& status);

// Whether the error may mean that a type rejects a value in binary, and might accept it as text. No
// single SQLSTATE says so: an empty tsquery, for one, raises an internal error.
bool MayRefuseBinary(const absl::Status& status);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_ERROR_H_
