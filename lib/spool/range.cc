#include "lib/spool/range.h"

#include <algorithm>
#include <cstring>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/spool/chunk.h"

namespace pgbarge::spool {

Range::Range(std::shared_ptr<Chunk> chunk, size_t offset, size_t size) {
  if (size > 0) AppendPiece({std::move(chunk), offset, size});
}

void Range::AppendPiece(Piece piece) {
  size_ += piece.size;
  if (first_ < pieces_.size()) {
    Piece& last = pieces_.back();
    if (last.chunk == piece.chunk && last.offset + last.size == piece.offset) {
      last.size += piece.size;
      return;
    }
  }
  pieces_.push_back(std::move(piece));
}

void Range::Append(const Range& other) {
  for (size_t i = other.first_; i < other.pieces_.size(); ++i) AppendPiece(other.pieces_[i]);
}

Range Range::TakeFront(uint64_t size) {
  CHECK_LE(size, size_);
  size_ -= size;
  Range front;
  while (front.size_ < size) {
    Piece& piece = pieces_[first_];
    const size_t count = std::min<uint64_t>(piece.size, size - front.size_);
    front.AppendPiece({piece.chunk, piece.offset, count});
    piece.offset += count;
    piece.size -= count;
    if (piece.size == 0) pieces_[first_++].chunk.reset();
  }
  if (first_ * 2 > pieces_.size()) {
    pieces_.erase(pieces_.begin(), pieces_.begin() + first_);
    first_ = 0;
  }
  return front;
}

absl::Status Range::ForEach(absl::FunctionRef<absl::Status(absl::string_view)> visit) const {
  for (size_t i = first_; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    ASSIGN_OR_RETURN(const Buffer buffer, piece.chunk->Load());
    const char* at = buffer.get() + piece.offset;
    for (const char* end = at + piece.size; at < end;) {
      RecordLength length = 0;
      std::memcpy(&length, at, sizeof(length));
      at += sizeof(length);
      CHECK_LE(length, end - at);
      RETURN_IF_ERROR(visit({at, length}));
      at += length;
    }
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::spool
