// Writes lines to a file, pipe or socket, and tracks how many bytes have safely arrived. The
// process must ignore SIGPIPE. After a stop request, a write that fails or takes long returns
// Cancelled.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_LINE_OUTPUT_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_LINE_OUTPUT_H_

#include <cstdint>
#include <deque>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::sinks {

class LineOutput {
 public:
  LineOutput(int descriptor, std::stop_token stop);

  // The buffer, to which the caller appends whole lines.
  std::string& buffer() { return buffer_; }
  // How many bytes were ever appended.
  uint64_t size() const { return written_ + buffer_.size(); }

  // Writes the buffer if it is full. Blocks for as long as the reader takes.
  absl::Status WriteIfFull();
  // Writes the buffer, and returns how many bytes are safe. Bytes are safe once they are on disk
  // or, for a pipe or a socket, were read a moment ago by a reader that is still there.
  absl::StatusOr<uint64_t> Flush();

 private:
  enum class Kind { kFile, kPipe, kSocket, kOther };

  struct ReadSample {
    absl::Time time;
    uint64_t taken = 0;
  };

  absl::Status WaitForRoom();
  absl::Status Write();
  absl::Status CheckReader();
  absl::Status SyncFile();
  absl::Status Failure(int error_number) const;

  int descriptor_;
  std::stop_token stop_;
  absl::Time give_up_ = absl::InfiniteFuture();
  Kind kind_ = Kind::kOther;
  bool had_name_ =
      false;  // A temporary file has none from the start, and has a reader all the same.
  std::string buffer_;
  uint64_t written_ = 0;
  uint64_t safe_ = 0;
  std::deque<ReadSample> read_samples_;
};

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_LINE_OUTPUT_H_
