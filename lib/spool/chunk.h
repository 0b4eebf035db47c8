// The blocks of memory that hold a Spool's records, each of which can be spilled to disk.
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

// Allocates the buffers of one Spool, and counts the bytes in use. Thread-safe.
class Memory {
 public:
  explicit Memory(size_t chunk_size) : chunk_size_(chunk_size) {}

  size_t chunk_size() const { return chunk_size_; }
  size_t used() const { return *used_; }

  // Returns a buffer, which counts as used until its last reference is gone.
  Buffer Allocate(size_t size);
  // Keeps `buffer` in memory until two newer ones replace it. A chunk that was read back from disk
  // often serves many small transactions in a row.
  void Cache(Buffer buffer);

 private:
  friend class Chunk;

  size_t chunk_size_;
  std::shared_ptr<std::atomic<size_t>> used_ = std::make_shared<std::atomic<size_t>>(0);
  Mutex mutex_;
  std::array<Buffer, 2> cached_ ABSL_GUARDED_BY(mutex_);
};

// A run of whole records, held in memory or in one frame of a spill file.
//
// One thread appends and spills. Any thread may call Load(), and read the records that it was
// given.
class Chunk {
 public:
  Chunk(std::shared_ptr<Memory> memory, size_t capacity);
  // Makes a chunk that is already spilled to `frame`.
  Chunk(std::shared_ptr<Memory> memory, size_t size, Frame frame);
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;
  ~Chunk();

  size_t size() const { return size_; }
  size_t room() const { return capacity_ - size_; }
  // Reserves the next `count` bytes, and returns their address. They must fit, and the chunk must
  // not be spilled.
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
