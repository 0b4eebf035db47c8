#include "lib/sinks/destinations/line_output.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::sinks {
namespace {

constexpr size_t kBufferBytes = 256 * kKiB;

// A reader that exits, as head does, drops what it has read ahead. It has this long to do so.
constexpr absl::Duration kReaderGrace = absl::Milliseconds(250);

// After a stop request, the reader has this long to take the rest.
constexpr absl::Duration kStopGrace = absl::Seconds(2);

// Whether the file ends without a newline, as after a crash or on a full disk. The descriptor
// itself need not be open for reading.
bool EndsInMidLine(int descriptor) {
  std::ifstream file(absl::StrCat("/proc/self/fd/", descriptor));
  char last = '\n';
  file.seekg(-1, std::ios::end).get(last);
  return last != '\n';
}

// Once poll() allows it, PIPE_BUF bytes are written at once and whole. So a stop request is
// noticed, and kill -9 tears no line that fits.
absl::string_view AtomicPart(absl::string_view lines) {
  lines = lines.substr(0, PIPE_BUF);
  const size_t last = lines.rfind('\n');
  return last == absl::string_view::npos ? lines : lines.substr(0, last + 1);
}

bool IsReaderGone(int descriptor) {
  pollfd request = {.fd = descriptor};
  return poll(&request, 1, 0) > 0;
}

bool IsNetworkSocket(int descriptor) {
  int domain = AF_UNIX;
  socklen_t size = sizeof(domain);
  getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &size);
  return domain != AF_UNIX;
}

}  // namespace

LineOutput::LineOutput(int descriptor, std::stop_token stop)
    : descriptor_(descriptor), stop_(std::move(stop)) {
  struct stat facts = {};
  fstat(descriptor, &facts);
  had_name_ = facts.st_nlink > 0;
  if (S_ISREG(facts.st_mode)) kind_ = Kind::kFile;
  if (S_ISFIFO(facts.st_mode)) kind_ = Kind::kPipe;
  if (S_ISSOCK(facts.st_mode)) kind_ = Kind::kSocket;
  LOG_IF(WARNING, IsNetworkSocket(descriptor))
      << "the output is a network socket, so lines count as delivered once the other machine has "
         "them, even if its reader never takes them\nHINT: To be sure of losing none, write to a "
         "file.";
  if (kind_ == Kind::kFile && EndsInMidLine(descriptor)) buffer_.push_back('\n');
}

absl::Status LineOutput::WriteIfFull() {
  return buffer_.size() < kBufferBytes ? absl::OkStatus() : Write();
}

absl::Status LineOutput::WaitForRoom() {
  while (true) {
    if (stop_.stop_requested()) give_up_ = std::min(give_up_, MonotonicNow() + kStopGrace);
    if (MonotonicNow() > give_up_) return CheckStop(stop_);
    ASSIGN_OR_RETURN(const bool has_room,
                     WaitForEvents(descriptor_, POLLOUT, absl::Milliseconds(50), {}));
    if (has_room) return absl::OkStatus();
  }
}

absl::Status LineOutput::Write() {
  for (absl::string_view rest = buffer_; !rest.empty();) {
    if (kind_ != Kind::kFile) {
      RETURN_IF_ERROR(WaitForRoom());
    }
    const absl::string_view part = kind_ == Kind::kFile ? rest : AtomicPart(rest);
    const ssize_t count = write(descriptor_, part.data(), part.size());
    if (count < 0 && errno != EINTR && errno != EAGAIN) return Failure(errno);
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  written_ += buffer_.size();
  buffer_.clear();
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> LineOutput::Flush() {
  RETURN_IF_ERROR(Write());
  if (kind_ == Kind::kPipe || kind_ == Kind::kSocket) {
    RETURN_IF_ERROR(CheckReader());
  } else if (kind_ == Kind::kFile && safe_ < written_) {
    RETURN_IF_ERROR(SyncFile());
  } else {
    safe_ = written_;
  }
  return safe_;
}

absl::Status LineOutput::SyncFile() {
  struct stat facts = {};
  if (fdatasync(descriptor_) != 0 || fstat(descriptor_, &facts) != 0) return Failure(errno);
  if (had_name_ && facts.st_nlink == 0) {
    return Refusal(
        "the output file has been deleted",
        "What it had not got by then is written again at the next start. To rotate a file, "
        "give its path as --to.");
  }
  safe_ = written_;
  return absl::OkStatus();
}

absl::Status LineOutput::CheckReader() {
  int unread = 0;
  if (ioctl(descriptor_, kind_ == Kind::kPipe ? FIONREAD : TIOCOUTQ, &unread) != 0)
    return Failure(errno);
  const absl::Time now = MonotonicNow();
  if (IsReaderGone(descriptor_)) return Failure(EPIPE);
  const uint64_t taken = written_ - std::min<uint64_t>(written_, unread);
  if (taken > (read_samples_.empty() ? safe_ : read_samples_.back().taken))
    read_samples_.push_back({now, taken});
  for (; !read_samples_.empty() && read_samples_.front().time + kReaderGrace <= now;
       read_samples_.pop_front()) {
    safe_ = read_samples_.front().taken;
  }
  return absl::OkStatus();
}

absl::Status LineOutput::Failure(int error_number) const {
  RETURN_IF_ERROR(CheckStop(stop_));  // Ctrl-C ends the reader too.
  return WithHint(SystemError(error_number, "could not write the output"),
                  "What may not have arrived is written again at the next start.");
}

}  // namespace pgbarge::sinks
