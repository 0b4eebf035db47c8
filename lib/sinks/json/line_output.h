// Lines on their way to a file, pipe or socket, and how many of them have safely arrived.
#ifndef PGBARGE_LIB_SINKS_JSON_LINE_OUTPUT_H_
#define PGBARGE_LIB_SINKS_JSON_LINE_OUTPUT_H_

#include <cstdint>
#include <deque>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::cdc {

// SIGPIPE must be ignored. After a stop request, whatever fails or takes long is Cancelled.
class LineOutput {
 public:
  LineOutput(int descriptor, std::stop_token stop);

  // To append whole lines to.
  std::string& buffer() { return buffer_; }
  // How many bytes were ever appended.
  uint64_t size() const { return written_ + buffer_.size(); }

  // Blocks for as long as the reader takes.
  absl::Status WriteIfFull();
  // Writes all, and returns how many bytes are safe: on disk or, for a pipe or a socket, taken a
  // moment ago by a reader that is still there.
  absl::StatusOr<uint64_t> Flush();

 private:
  enum class Kind { kFile, kPipe, kSocket, kOther };

  struct Look {
    absl::Time time;
    uint64_t taken = 0;
  };

  absl::Status WaitForRoom();
  absl::Status Write();
  absl::Status Sync();
  absl::Status LookAtReader();
  absl::Status Failure(int error_number) const;

  int descriptor_;
  std::stop_token stop_;
  absl::Time give_up_ = absl::InfiniteFuture();
  Kind kind_ = Kind::kOther;
  std::string buffer_;
  uint64_t written_ = 0;
  uint64_t safe_ = 0;
  std::deque<Look> looks_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_SINKS_JSON_LINE_OUTPUT_H_
