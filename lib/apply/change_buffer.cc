#include "lib/apply/change_buffer.h"

namespace pgbarge::apply {

size_t ChangeBuffer::CostOf(const Operation& operation) {
  // An operation also has a Row, and an entry in a Step.
  constexpr size_t kOperationOverhead = sizeof(Operation) + 48;
  // A NULL takes one byte in the stream, and four in an array.
  constexpr size_t kColumnOverhead = 3;
  return operation.old_row.byte_size() + operation.new_row.byte_size() + kOperationOverhead +
         kColumnOverhead * (operation.old_row.size() + operation.new_row.size());
}

bool ChangeBuffer::Add(Operation operation) {
  const bool has_room = HasRoomFor(operation);
  if (has_room) {
    used_ += CostOf(operation);
    for (proto::Tuple* row : {&operation.old_row, &operation.new_row}) {
      *row = row->CopyTo(&rows_[rows_used_]);
      rows_used_ += row->byte_size();
    }
  }
  operations_.push_back(operation);
  return has_room;
}

void ChangeBuffer::Clear() {
  operations_.clear();
  barriers_.clear();
  rows_used_ = used_ = 0;
}

}  // namespace pgbarge::apply
