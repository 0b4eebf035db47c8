// The destination that writes lines to standard output, or to a file that it rotates.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "glog/logging.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/kinds.h"
#include "lib/sinks/destinations/line_output.h"

namespace pgbarge::sinks {
namespace {

class FileDestination : public Destination {
 public:
  // An empty `path` is standard output.
  FileDestination(std::string path, const DestinationOptions& options, std::stop_token stop)
      : path_(std::move(path)),
        rotate_size_(options.rotate_size),
        rotate_now_(options.rotate_now),
        stop_(std::move(stop)) {
    if (path_.empty()) output_.emplace(STDOUT_FILENO, stop_);
  }

  Kind kind() const override { return Kind::kFile; }

  absl::Status Probe() override {
    if (path_.empty()) return absl::OkStatus();
    std::error_code ignored;
    if (std::filesystem::is_directory(path_, ignored)) return Failure(EISDIR, "write");
    const bool exists = access(path_.c_str(), F_OK) == 0;
    return access((exists ? path_ : Directory()).c_str(), W_OK) == 0 ? absl::OkStatus()
                                                                     : Failure(errno, "write");
  }

  absl::Status Send(const Message& message) override {
    if (!output_) {
      RETURN_IF_ERROR(Open());
    }
    output_->buffer().append(message.value.data(), message.value.size());
    if (!message.is_unfinished) output_->buffer().push_back('\n');
    ++sent_;
    return output_->WriteIfFull();
  }

  absl::Status AllowRotation() override {
    if (!is_regular_) return absl::OkStatus();
    const bool is_asked = rotate_now_ != nullptr && rotate_now_->load(std::memory_order_relaxed) &&
                          rotate_now_->exchange(false);
    const uint64_t size = size_at_open_ + output_->size();
    if (!is_asked && (rotate_size_ == 0 || size < rotate_size_)) return absl::OkStatus();
    RETURN_IF_ERROR(Write());
    // Whoever has moved the file away has rotated it already.
    if (size > 0 && IsInPlace()) {
      const std::string name =
          path_ + absl::FormatTime(".%Y%m%dT%H%M%E6SZ", absl::Now(), absl::UTCTimeZone());
      if (std::rename(path_.c_str(), name.c_str()) != 0) return Failure(errno, "rotate");
      LOG(INFO) << "rotated the file to " << name;
    }
    return Open();
  }

  absl::StatusOr<uint64_t> Flush(absl::Duration patience) override {
    if (!output_) {
      RETURN_IF_ERROR(Open());
    }
    const absl::Time deadline = MonotonicNow() + patience;
    RETURN_IF_ERROR(Write());
    while (acknowledged_ < sent_ && MonotonicNow() < deadline) {
      RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), {}));
      RETURN_IF_ERROR(Write());
    }
    RETURN_IF_ERROR(is_regular_ && !IsInPlace() ? Open() : AllowRotation());
    return acknowledged_;
  }

 private:
  struct Mark {
    uint64_t bytes = 0;
    uint64_t messages = 0;
  };

  std::string Directory() const { return std::filesystem::absolute(path_).parent_path(); }

  absl::Status Failure(int error_number, absl::string_view verb) const {
    return SystemError(error_number, absl::StrFormat("could not %s file \"%s\"", verb, path_));
  }

  bool IsInPlace() const {
    struct stat ours = {};
    struct stat named = {};
    return fstat(file_.get(), &ours) == 0 && stat(path_.c_str(), &named) == 0 &&
           ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
  }

  // Call it only while all lines are safe.
  absl::Status Open() {
    file_ = FileDescriptor();
    file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
    struct stat facts = {};
    if (!file_.valid() || fstat(file_.get(), &facts) != 0) return Failure(errno, "open");
    is_regular_ = S_ISREG(facts.st_mode);
    size_at_open_ = facts.st_size;
    if (is_regular_ && flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      return Refusal(absl::StrFormat("another process writes file \"%s\"", path_),
                     "Give each its own.");
    }
    // The file's name has to survive a crash too.
    const FileDescriptor directory(open(Directory().c_str(), O_RDONLY | O_CLOEXEC));
    if (is_regular_ && directory.valid() && fsync(directory.get()) != 0)
      return Failure(errno, "sync the directory of");
    output_.emplace(file_.get(), stop_);
    marks_.clear();
    return absl::OkStatus();
  }

  absl::Status Write() {
    if (marks_.empty() || marks_.back().messages != sent_)
      marks_.push_back({output_->size(), sent_});
    ASSIGN_OR_RETURN(const uint64_t safe, output_->Flush());
    for (; !marks_.empty() && marks_.front().bytes <= safe; marks_.pop_front())
      acknowledged_ = marks_.front().messages;
    return absl::OkStatus();
  }

  const std::string path_;
  const uint64_t rotate_size_;
  std::atomic<bool>* const rotate_now_;
  const std::stop_token stop_;
  FileDescriptor file_;
  bool is_regular_ = false;
  uint64_t size_at_open_ = 0;
  std::optional<LineOutput> output_;
  std::deque<Mark> marks_;  // The output's size at each flush that is not safe yet.
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
};

}  // namespace

Opened OpenFile(const DestinationOptions& options, Settings& settings,
                const std::stop_token& stop) {
  RETURN_IF_ERROR(settings.CheckAllTaken("none"));
  absl::string_view path = options.url;
  if (absl::StartsWithIgnoreCase(path, "file://")) path.remove_prefix(std::strlen("file://"));
  if (path == "-" || path == "/dev/stdout") path = "";
  if (path.empty() && options.rotate_size != 0)
    return absl::InvalidArgumentError("standard output cannot be rotated; give the path of a file");
  return std::make_unique<FileDestination>(std::string(path), options, stop);
}

}  // namespace pgbarge::sinks
