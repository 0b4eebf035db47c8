#include "lib/pg/error.h"

#include <initializer_list>
#include <new>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "lib/base/status.h"

namespace pgbarge::pg {
namespace {

constexpr absl::string_view kSqlStatePayload = "pgbarge/sqlstate";

bool StartsWithAny(absl::string_view state, std::initializer_list<absl::string_view> prefixes) {
  return absl::c_any_of(prefixes,
                        [&](absl::string_view prefix) { return absl::StartsWith(state, prefix); });
}

// An error that ends no session and is about a connection is about another server's: a foreign
// server, for one.
bool IsTransient(absl::string_view state, bool ends_session) {
  const std::initializer_list<absl::string_view> of_statement = {
      "40001",  // serialization failure
      "40P01",  // deadlock
      "53100",  // disk full
      "55P03",  // lock timeout
      "57014",  // statement cancelled
  };
  const std::initializer_list<absl::string_view> of_connection = {
      "0800",   // connection lost; 08P01 is how the server rejects malformed binary data
      "53300",  // too many connections
      "57P",    // shutdown, crash, start-up, session ended by an administrator
  };
  return StartsWithAny(state, of_statement) ||
         (ends_session && StartsWithAny(state, of_connection));
}

constexpr absl::string_view kOwnMemoryPayload = "pgbarge/own_memory";

absl::Status OutOfMemory() {
  absl::Status status = absl::FailedPreconditionError("pgbarge is out of memory");
  status.SetPayload(kSqlStatePayload, absl::Cord(sqlstate::kOutOfMemory));
  status.SetPayload(kOwnMemoryPayload, absl::Cord());
  return status;
}

absl::Status ClientError(std::string message) {
  if (absl::StrContains(message, "cannot allocate memory") ||
      absl::StartsWith(message, "out of memory")) {
    return OutOfMemory();
  }
  absl::c_replace(message, '\n', ' ');
  absl::c_replace(message, '\t', ' ');
  absl::RemoveExtraAsciiWhitespace(&message);
  return absl::UnavailableError(message);
}

}  // namespace

absl::Status ResultError(const PGresult* result) {
  const char* state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  if (state == nullptr) return ClientError(PQresultErrorMessage(result));

  const absl::string_view severity =
      absl::NullSafeStringView(PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED));
  absl::Status status(
      IsTransient(state, severity != "ERROR") ? absl::StatusCode::kUnavailable
                                              : absl::StatusCode::kFailedPrecondition,
      absl::NullSafeStringView(PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)));
  status.SetPayload(kSqlStatePayload, absl::Cord(state));
  if (const char* detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL)) {
    status = WithDetail(status, detail);
  }
  if (const char* hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT)) {
    status = WithHint(status, hint);
  }
  return status;
}

absl::Status ConnectionError(const PGconn* connection) {
  return ClientError(PQerrorMessage(connection));
}

absl::Status CatchOutOfMemory(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

std::string SqlState(const absl::Status& status) {
  return std::string(status.GetPayload(kSqlStatePayload).value_or(absl::Cord()));
}

absl::Status LockWaitError(absl::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kSqlStatePayload, absl::Cord(sqlstate::kLockNotAvailable));
  return status;
}

bool LostLockWait(const absl::Status& status) {
  const std::string state = SqlState(status);
  return state == sqlstate::kLockNotAvailable || state == sqlstate::kDeadlockDetected;
}

bool LeavesConnectionUsable(const absl::Status& status) {
  constexpr absl::string_view kQueryCanceled = "57014";
  if (status.GetPayload(kOwnMemoryPayload)) return false;
  return !IsInterruption(status) || LostLockWait(status) || SqlState(status) == kQueryCanceled;
}

bool IsServerTrouble(const absl::Status& status) {
  // Insufficient resources, system errors, and damaged data and indexes.
  return StartsWithAny(SqlState(status), {"53", "58", "XX001", "XX002"});
}

bool MayRefuseBinary(const absl::Status& status) {
  // Data exceptions, protocol violations, unsupported features, limits, and internal errors.
  return StartsWithAny(SqlState(status), {"22", "08P01", "0A000", "54000", "XX000"});
}

bool IsAboutAValue(const absl::Status& status) {
  const std::string state = SqlState(status);
  return absl::StartsWith(state, "22") || absl::StartsWith(state, "23");
}

}  // namespace pgbarge::pg
