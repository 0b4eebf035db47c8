#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::cli {

// Reads text as editors save it: without a byte order mark, line ends of either kind, or lines that
// are blank.
class LineReader {
 public:
  LineReader(int fd, size_t longest_line) : fd_(fd), longest_line_(longest_line) {}

  // Nothing at the end, or if no input comes for `patience`. OutOfRange as soon as a line is too
  // long.
  absl::StatusOr<std::optional<std::string>> Next(absl::Duration patience,
                                                  const std::stop_token& stop);
  bool has_ended() const { return is_input_over_ && start_ >= buffer_.size(); }
  // Of the last line, or of the one that is too long. The first is 1.
  int64_t number() const { return number_; }

 private:
  absl::Status Fill();

  const int fd_;
  const size_t longest_line_;
  std::string buffer_;
  size_t start_ = 0;     // Of the next line.
  size_t searched_ = 0;  // There is no line end between `start_` and here.
  int64_t number_ = 0;
  bool is_input_over_ = false;
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_LINE_READER_H_
