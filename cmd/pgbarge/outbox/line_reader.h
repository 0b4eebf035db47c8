// Reads the input of `pgbarge outbox publish`.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::cli {

// Reads lines from a file descriptor. It drops a byte order mark, line ends (LF or CRLF) and blank
// lines.
class LineReader {
 public:
  LineReader(int fd, size_t max_line) : fd_(fd), max_line_(max_line) {}

  // Returns the next line, or nothing at the end of the input or if no input comes for `timeout`.
  // Returns OutOfRange as soon as a line is too long.
  absl::StatusOr<std::optional<std::string>> Next(absl::Duration timeout,
                                                  const std::stop_token& stop);
  bool has_ended() const { return is_input_over_ && start_ >= buffer_.size(); }
  // The number of the last line read, or of the one that is too long. The first is 1.
  int64_t number() const { return number_; }

 private:
  absl::Status Fill();

  const int fd_;
  const size_t max_line_;
  std::string buffer_;
  size_t start_ = 0;     // Where the next line starts in `buffer_`.
  size_t searched_ = 0;  // There is no line end between `start_` and here.
  int64_t number_ = 0;
  bool is_input_over_ = false;
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_
