#include "lib/apply/plan/step.h"

#include "absl/algorithm/container.h"
#include "lib/base/big_endian.h"

namespace pgbarge::apply {
namespace {

bool IsUnchanged(const proto::Value& value) {
  return value.kind == proto::Value::Kind::kUnchangedToast;
}

// The key's bytes in `row`, with those of `operation`'s key row for unchanged TOAST.
std::string KeyIn(const proto::Tuple& row, const Operation& operation) {
  std::string key;
  const TablePlan& plan = *operation.plan;
  const size_t end = std::min<size_t>(plan.key_end, row.size());
  auto sent = row.begin();
  for (size_t position = 0; position < end; ++position, ++sent) {
    if (!plan.is_key[position]) continue;
    proto::Value value = *sent;
    if (IsUnchanged(value))
      value = *std::next(operation.key_row().begin(), static_cast<ptrdiff_t>(position));
    AppendBigEndian(static_cast<uint32_t>(value.has_bytes() ? value.bytes.size() + 1 : 0), key);
    key.append(value.bytes.data(), value.bytes.size());
  }
  return key;
}

}  // namespace

const Operation& Row::first() const {
  const Row* row = this;
  while (row->earlier != nullptr) row = row->earlier;
  return *row->operation;
}

void Row::NewValues(std::vector<proto::Value>& values) const {
  const Row* row = operation->kind == Operation::Kind::kDelete ? earlier : this;
  values.clear();
  if (row == nullptr) return;
  for (const proto::Value value : row->operation->new_row) values.push_back(value);
  for (row = row->earlier; row != nullptr && absl::c_any_of(values, IsUnchanged);
       row = row->earlier) {
    auto value = values.begin();
    for (const proto::Value older : row->operation->new_row) {
      if (IsUnchanged(*value)) *value = older;
      ++value;
    }
  }
}

std::string OldKey(const Operation& operation) { return KeyIn(operation.key_row(), operation); }
std::string NewKey(const Operation& operation) { return KeyIn(operation.new_row, operation); }

bool ChangesKey(const Operation& operation) {
  return operation.kind == Operation::Kind::kUpdate && operation.has_old_row &&
         !operation.plan->matches_whole_rows && OldKey(operation) != NewKey(operation);
}

Step::Kind KindOf(const Operation& operation) {
  switch (operation.kind) {
    case Operation::Kind::kInsert:
      return Step::Kind::kInsert;
    case Operation::Kind::kUpdate:
      return Step::Kind::kUpdate;
    case Operation::Kind::kDelete:
      return Step::Kind::kDelete;
    case Operation::Kind::kBarrier:
      break;
  }
  return Step::Kind::kBarrier;
}

Step StepOfOne(const Row& row, bool resolving) {
  return {.kind = KindOf(*row.operation),
          .rekey = ChangesKey(*row.operation) ? Step::Rekey::kInPlace : Step::Rekey::kNone,
          .resolving = resolving,
          .rows = {&row}};
}

}  // namespace pgbarge::apply
