// Helpers for absl::Status.
//
// A message gives the action, the object and the cause, then optional "DETAIL:" and "HINT:" lines.
// Four codes have a fixed meaning across the project:
//   kUnavailable      the same call may work later (lost connection, deadlock, server starting)
//   kCancelled        a stop was requested
//   kInvalidArgument  the caller's options are wrong
//   kAlreadyExists    a change conflicts with a row on the target
#ifndef PGBARGE_LIB_BASE_STATUS_H_
#define PGBARGE_LIB_BASE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#define RETURN_IF_ERROR(expression)                                        \
  if (absl::Status returned_status = (expression); returned_status.ok()) { \
  } else                                                                   \
    return returned_status

#define ASSIGN_OR_RETURN(target, expression) \
  PGBARGE_ASSIGN_OR_RETURN(PGBARGE_CONCAT(status_or_, __LINE__), target, expression)

#define PGBARGE_CONCAT_TOKENS(a, b) a##b
#define PGBARGE_CONCAT(a, b) PGBARGE_CONCAT_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define PGBARGE_ASSIGN_OR_RETURN(temporary, target, expression) \
  auto&& temporary = (expression);                              \
  if (!temporary.ok()) return std::move(temporary).status();    \
  target = *std::move(temporary)
// NOLINTEND(bugprone-macro-parentheses)

namespace pgbarge {

// Annotate() puts "`action`: " before the message. WithDetail() and WithHint() add a DETAIL or HINT
// line. All three keep the code and the payloads, and return an OK status unchanged.
absl::Status Annotate(const absl::Status& status, absl::string_view action);
absl::Status WithDetail(const absl::Status& status, absl::string_view detail);
absl::Status WithHint(const absl::Status& status, absl::string_view hint);

template <typename T>
absl::StatusOr<T> Annotate(absl::StatusOr<T> result, absl::string_view action) {
  if (!result.ok()) return Annotate(result.status(), action);
  return result;
}

// Moves the value of `result`, if it has one, to `destination`. Returns its status.
template <typename T, typename Destination>
absl::Status Store(absl::StatusOr<T> result, Destination& destination) {
  if (!result.ok()) return result.status();
  destination = *std::move(result);
  return absl::OkStatus();
}

// Returns `status` with another code, and the same message and payloads.
absl::Status WithCode(const absl::Status& status, absl::StatusCode code);

// A FailedPrecondition: going on needs the user to do what `hint` says.
absl::Status Refusal(absl::string_view problem, absl::string_view hint);

// A FailedPrecondition that reads "`action`: <text of `error_number`>".
absl::Status SystemError(int error_number, absl::string_view action);

// Returns an Unavailable that is not a failure: something has changed, as `news` says, so the
// caller must start its session again with fresh information.
absl::Status Outdated(absl::string_view news);
bool IsOutdated(const absl::Status& status);

// The message without its DETAIL and HINT lines.
inline absl::string_view FirstLine(const absl::Status& status) {
  return status.message().substr(0, status.message().find('\n'));
}

// Whether the work was cut short, by a stop request or a transient error such as a lost connection.
// Such a status does not mean that the work itself is wrong.
inline bool IsInterruption(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_STATUS_H_
