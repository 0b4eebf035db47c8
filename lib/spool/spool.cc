#include "lib/spool/spool.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

namespace pgbarge::spool {

Spool::Spool(uint64_t memory_limit, SpillWriter writer)
    : memory_limit_(memory_limit),
      // A few chunks are always open or being read, so they must be a small part of the limit.
      memory_(std::make_shared<Memory>(std::clamp(memory_limit / 64, 16 * kKiB, kMiB))),
      writer_(std::move(writer)) {}

absl::StatusOr<Spool> Spool::Open(uint64_t memory_limit, std::string directory,
                                  uint64_t spill_limit) {
  if (directory.empty()) directory = std::string(absl::NullSafeStringView(std::getenv("TMPDIR")));
  if (directory.empty()) directory = "/tmp";
  ASSIGN_OR_RETURN(SpillWriter writer, SpillWriter::Open(std::move(directory), spill_limit));
  return Spool(memory_limit, std::move(writer));
}

void Spool::AllowSpilling(const std::shared_ptr<Chunk>& chunk) {
  if (spillable_.size() > 2 * (memory_->used() / memory_->chunk_size())) {
    std::erase_if(spillable_, [](const auto& entry) { return entry.expired(); });
  }
  spillable_.push_back(chunk);
}

absl::Status Spool::SpillExcess() {
  for (; memory_->used() > memory_limit_ && !spillable_.empty(); spillable_.pop_front()) {
    if (const std::shared_ptr<Chunk> chunk = spillable_.front().lock()) {
      RETURN_IF_ERROR(chunk->Spill(writer_));
    }
  }
  return absl::OkStatus();
}

void Log::Append(absl::string_view head, absl::string_view body) {
  CHECK_LE(head.size() + body.size(), std::numeric_limits<RecordLength>::max());
  const auto length = static_cast<RecordLength>(head.size() + body.size());
  const size_t needed = sizeof(length) + length;
  if (tail_ != nullptr && tail_->room() < needed) CloseTail();
  size_ += needed;
  if (needed > spool_.memory_limit_) {
    // If this fails the record goes to memory after all, and SpillExcess() reports the cause.
    const absl::string_view prefix(reinterpret_cast<const char*>(&length), sizeof(length));
    if (absl::StatusOr<Frame> frame = spool_.writer_.Write({prefix, head, body}); frame.ok()) {
      uncut_.Append(
          Range(std::make_shared<Chunk>(spool_.memory_, needed, *std::move(frame)), 0, needed));
      return;
    }
  }
  if (tail_ == nullptr) {
    tail_ = std::make_shared<Chunk>(spool_.memory_, std::max(needed, spool_.memory_->chunk_size()));
  }
  char* out = tail_->Extend(needed);
  std::memcpy(out, &length, sizeof(length));
  std::copy(body.begin(), body.end(), std::copy(head.begin(), head.end(), out + sizeof(length)));
  if (tail_->room() == 0) CloseTail();  // So that an oversized record can be spilled at once.
}

Range Log::TakeAppended() {
  if (tail_ != nullptr) CutTail();
  return std::exchange(uncut_, {});
}

void Log::CutTail() {
  uncut_.Append(Range(tail_, tail_offset_, tail_->size() - tail_offset_));
  tail_offset_ = tail_->size();
}

void Log::CloseTail() {
  CutTail();
  spool_.AllowSpilling(std::exchange(tail_, nullptr));
  tail_offset_ = 0;
}

}  // namespace pgbarge::spool
