#ifndef PGBARGE_LIB_SPOOL_CHUNK_H_
#define PGBARGE_LIB_SPOOL_CHUNK_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "lib/base/mutex.h"
#include "lib/spool/spill_file.h"

namespace pgbarge::spool {

using Buffer = std::shared_ptr<char>;

// The memory that one spool's chunks take, whoever holds it. Safe on any thread.
class Memory {
 public:
  explicit Memory(size_t chunk_size) : chunk_size_(chunk_size) {}

  size_t chunk_size() const { return chunk_size_; }
  size_t used() const { return *used_; }

  // Counts as used until the last reference goes.
  Buffer Allocate(size_t size);
  // Keeps the last few buffers that were read back, as one serves many small transactions in turn.
  void KeepAWhile(Buffer buffer);

 private:
  friend class Chunk;

  size_t chunk_size_;
  std::shared_ptr<std::atomic<size_t>> used_ = std::make_shared<std::atomic<size_t>>(0);
  Mutex mutex_;
  std::array<Buffer, 2> kept_ ABSL_GUARDED_BY(mutex_);
};

// Whole records, back to back, in memory or in one spill frame.
//
// One thread appends and spills. Any thread may Load(), and read the part that it was handed.
class Chunk {
 public:
  Chunk(std::shared_ptr<Memory> memory, size_t capacity);
  // One that is spilled already.
  Chunk(std::shared_ptr<Memory> memory, size_t size, Frame frame);
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;
  ~Chunk();

  size_t size() const { return size_; }
  size_t room() const { return capacity_ - size_; }
  // Where the next `count` bytes go. They must fit, and the chunk must not be spilled.
  char* Extend(size_t count);

  absl::Status Spill(SpillWriter& writer);
  absl::StatusOr<Buffer> Load();

 private:
  std::shared_ptr<Memory> memory_;
  size_t capacity_;
  size_t size_ = 0;

  Buffer resident_;  // Null once spilled. Only the appending thread uses it.
  Mutex mutex_;
  std::weak_ptr<char> pinned_
      ABSL_GUARDED_BY(mutex_);  // The bytes, while any reader still holds them.
  Frame frame_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::spool

#endif  // PGBARGE_LIB_SPOOL_CHUNK_H_
