// Holds copies of the changes that are to be merged and written together.
#ifndef PGBARGE_LIB_APPLY_CHANGE_BUFFER_H_
#define PGBARGE_LIB_APPLY_CHANGE_BUFFER_H_

#include <deque>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/operation.h"

namespace pgbarge::apply {

class ChangeBuffer {
 public:
  // `capacity` is in bytes, and covers all that merging and writing the operations takes.
  explicit ChangeBuffer(size_t capacity) : capacity_(capacity), rows_(new char[capacity]) {}

  bool HasRoomFor(const Operation& operation) const {
    return used_ + CostOf(operation) <= capacity_;
  }
  // Appends `operation`, with a copy of its rows if there is room. If not, it returns false, and
  // the buffer must be cleared while the original rows last.
  bool Add(Operation operation);
  // Returns a barrier that lasts until Clear().
  Barrier& NewBarrier() { return barriers_.emplace_back(); }
  void Clear();

  absl::Span<Operation> operations() { return absl::MakeSpan(operations_); }

 private:
  static size_t CostOf(const Operation& operation);

  size_t capacity_;
  size_t used_ = 0;
  std::vector<Operation> operations_;
  std::deque<Barrier> barriers_;
  std::unique_ptr<char[]> rows_;  // NOLINT(*-avoid-c-arrays): left untouched until it is needed.
  size_t rows_used_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_CHANGE_BUFFER_H_
