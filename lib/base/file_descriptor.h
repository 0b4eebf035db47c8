// A file descriptor that is closed by its destructor.
#ifndef PGBARGE_LIB_BASE_FILE_DESCRIPTOR_H_
#define PGBARGE_LIB_BASE_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace pgbarge {

// Owns a file descriptor, or nothing if it is negative.
class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_FILE_DESCRIPTOR_H_
