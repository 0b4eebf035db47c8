#include "lib/spool/chunk.h"

#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"

namespace pgbarge::spool {
namespace {

// What a chunk costs even when spilled: itself, its control blocks and the ranges that name it.
constexpr size_t kBookkeepingBytes = 320;

}  // namespace

Buffer Memory::Allocate(size_t size) {
  *used_ += size;
  return {new char[size], [used = used_, size](const char* bytes) {
            delete[] bytes;
            *used -= size;
          }};
}

void Memory::Cache(Buffer buffer) {
  const MutexLock lock(mutex_);
  cached_[1] = std::exchange(cached_[0], std::move(buffer));
}

Chunk::Chunk(std::shared_ptr<Memory> memory, size_t capacity)
    : memory_(std::move(memory)),
      capacity_(capacity),
      resident_(memory_->Allocate(capacity)),
      pinned_(resident_) {
  *memory_->used_ += kBookkeepingBytes;
}

Chunk::Chunk(std::shared_ptr<Memory> memory, size_t size, Frame frame)
    : memory_(std::move(memory)), capacity_(size), size_(size), frame_(std::move(frame)) {
  *memory_->used_ += kBookkeepingBytes;
}

Chunk::~Chunk() { *memory_->used_ -= kBookkeepingBytes; }

char* Chunk::Extend(size_t count) {
  DCHECK_LE(count, room());
  return resident_.get() + std::exchange(size_, size_ + count);
}

absl::Status Chunk::Spill(SpillWriter& writer) {
  ASSIGN_OR_RETURN(Frame frame, writer.Write({absl::string_view(resident_.get(), size_)}));
  const MutexLock lock(mutex_);
  frame_ = std::move(frame);
  resident_.reset();
  return absl::OkStatus();
}

absl::StatusOr<Buffer> Chunk::Load() {
  const MutexLock lock(mutex_);
  if (Buffer buffer = pinned_.lock()) return buffer;
  Buffer buffer = memory_->Allocate(size_);
  RETURN_IF_ERROR(ReadFrame(frame_, {buffer.get(), size_}));
  pinned_ = buffer;
  if (size_ <= memory_->chunk_size()) memory_->Cache(buffer);
  return buffer;
}

}  // namespace pgbarge::spool
