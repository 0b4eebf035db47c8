// A handle to consecutive records of a Spool, through which they are read.
#ifndef PGBARGE_LIB_SPOOL_RANGE_H_
#define PGBARGE_LIB_SPOOL_RANGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace pgbarge::spool {

class Chunk;

// The type of the length that precedes each record's bytes, in the machine's byte order.
using RecordLength = uint32_t;

// A sequence of records. It keeps them alive, in memory or on disk, even after their Spool is
// destroyed. Copies share the records. Another thread may read a Range while its Log grows.
class Range {
 public:
  Range() = default;
  Range(std::shared_ptr<Chunk> chunk, size_t offset, size_t size);

  // The size in bytes, including each record's length.
  uint64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void Append(const Range& other);
  // Removes and returns the first `size` bytes, which must end where a record does.
  Range TakeFront(uint64_t size);

  // Visits the records in order, up to the first error. A view lasts until its visit returns.
  absl::Status ForEach(absl::FunctionRef<absl::Status(absl::string_view)> visit) const;

 private:
  struct Piece {
    std::shared_ptr<Chunk> chunk;
    size_t offset;
    size_t size;
  };

  void AppendPiece(Piece piece);

  absl::InlinedVector<Piece, 1> pieces_;
  size_t first_ = 0;  // Pieces before this one have been taken.
  uint64_t size_ = 0;
};

}  // namespace pgbarge::spool

#endif  // PGBARGE_LIB_SPOOL_RANGE_H_
