#include "cmd/pgbarge/outbox/line_reader.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::cli {

absl::Status LineReader::Fill() {
  buffer_.erase(0, start_);
  start_ = 0;
  searched_ = buffer_.size();
  std::array<char, 65536> bytes;
  const ssize_t size = read(fd_, bytes.data(), bytes.size());
  if (size < 0) return SystemError(errno, "could not read the input");
  buffer_.append(bytes.data(), size);
  is_input_over_ = size == 0;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> LineReader::Next(absl::Duration timeout,
                                                            const std::stop_token& stop) {
  while (!has_ended()) {
    const size_t end = std::min(buffer_.find('\n', searched_), buffer_.size());
    absl::string_view line = absl::StripSuffix({&buffer_[start_], end - start_}, "\r");
    if (number_ == 0) absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    if (line.size() > max_line_) {
      ++number_;
      return absl::OutOfRangeError("the line is too long");
    }
    if (number_ == 0 && is_input_over_ && end == buffer_.size() && absl::StrContains(line, '\r')) {
      return Refusal("the input has carriage returns, but no line feed",
                     "Save it with LF or CRLF at the end of each line.");
    }
    if (end < buffer_.size() || is_input_over_) {
      ++number_;
      start_ = searched_ = end + 1;
      if (!absl::StripAsciiWhitespace(line).empty()) return std::string(line);
      continue;
    }
    ASSIGN_OR_RETURN(const bool is_readable, WaitForEvents(fd_, POLLIN, timeout, stop));
    if (!is_readable) break;
    RETURN_IF_ERROR(Fill());
  }
  return std::nullopt;
}

}  // namespace pgbarge::cli
