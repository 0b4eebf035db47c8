#include "lib/base/status.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace pgbarge {
namespace {

constexpr absl::string_view kOutdatedPayload = "pgbarge/outdated";

absl::Status Rebuild(const absl::Status& status, absl::StatusCode code, absl::string_view message) {
  if (status.ok()) return status;
  absl::Status result(code, message);
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& value) { result.SetPayload(name, value); });
  return result;
}

}  // namespace

absl::Status Annotate(const absl::Status& status, absl::string_view action) {
  return Rebuild(status, status.code(), absl::StrCat(action, ": ", status.message()));
}

absl::Status WithDetail(const absl::Status& status, absl::string_view detail) {
  const absl::string_view message = status.message();
  const size_t hints = std::min(message.find("\nHINT: "), message.size());
  return Rebuild(
      status, status.code(),
      absl::StrCat(message.substr(0, hints), "\nDETAIL: ", detail, message.substr(hints)));
}

absl::Status WithHint(const absl::Status& status, absl::string_view hint) {
  return Rebuild(status, status.code(), absl::StrCat(status.message(), "\nHINT: ", hint));
}

absl::Status WithCode(const absl::Status& status, absl::StatusCode code) {
  return Rebuild(status, code, status.message());
}

absl::Status Refusal(absl::string_view problem, absl::string_view hint) {
  return WithHint(absl::FailedPreconditionError(problem), hint);
}

absl::Status SystemError(int error_number, absl::string_view action) {
  return absl::FailedPreconditionError(
      absl::StrCat(action, ": ", std::generic_category().message(error_number)));
}

absl::Status Outdated(absl::string_view news) {
  absl::Status status = absl::UnavailableError(news);
  status.SetPayload(kOutdatedPayload, absl::Cord());
  return status;
}

bool IsOutdated(const absl::Status& status) {
  return status.GetPayload(kOutdatedPayload).has_value();
}

}  // namespace pgbarge
