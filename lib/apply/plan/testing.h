// Plans and operations for tests that need no server.
#ifndef PGBARGE_LIB_APPLY_PLAN_TESTING_H_
#define PGBARGE_LIB_APPLY_PLAN_TESTING_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/apply/plan/merge.h"
#include "lib/base/big_endian.h"
#include "lib/base/testing.h"

namespace pgbarge::apply {

class TestOperations {
 public:
  using Values = std::vector<std::string>;
  static constexpr const char* kNull = "NULL";
  static constexpr const char* kUnchanged = "UNCHANGED";

  // The first column is the key, if there is one.
  enum class Matching { kUniqueKey, kKeyWithoutIndex, kWholeRow };

  TablePlan Plan(const std::string& name, Matching matching, size_t width) {
    const Oid oid = ++last_oid_;
    TablePlan plan = {.target = {.oid = oid, .name = {"public", name}, .leaves = {oid}},
                      .columns = std::vector<ColumnPlan>(width),
                      .key_is_unique = matching == Matching::kUniqueKey,
                      .matches_whole_rows = matching == Matching::kWholeRow,
                      .is_key = std::vector<bool>(width, matching == Matching::kWholeRow)};
    plan.is_key[0] = true;
    for (ColumnPlan& column : plan.columns) column.wire = catalog::kText;
    if (plan.key_is_unique) plan.constraints.immediate.emplace_back();
    return plan;
  }

  void Insert(const TablePlan& plan, const Values& row) {
    Add(Operation::Kind::kInsert, plan, row, {});
  }
  void Update(const TablePlan& plan, const Values& row, const Values& old_row = {}) {
    Add(Operation::Kind::kUpdate, plan, row, old_row);
  }
  void Delete(const TablePlan& plan, const Values& old_row) {
    Add(Operation::Kind::kDelete, plan, {}, old_row);
  }

  template <typename Range>
  static Values ValuesOf(const Range& row) {
    Values values;
    for (const proto::Value value : row) {
      const char* no_bytes = value.kind == proto::Value::Kind::kNull ? kNull : kUnchanged;
      values.emplace_back(value.has_bytes() ? value.bytes : no_bytes);
    }
    return values;
  }

  static Values NewValuesOf(const Row& row) {
    std::vector<proto::Value> values;
    row.NewValues(values);
    return ValuesOf(values);
  }

  std::vector<Operation> operations;

 private:
  void Add(Operation::Kind kind, const TablePlan& plan, const Values& row, const Values& old_row) {
    operations.push_back({.kind = kind,
                          .has_old_row = !old_row.empty(),
                          .plan = &plan,
                          .old_row = Tuple(old_row),
                          .new_row = Tuple(row)});
  }

  // Only the decoder makes tuples, so this goes through an Insert message.
  proto::Tuple Tuple(const Values& values) {
    std::string& message = messages_.emplace_back("I0000N");
    AppendBigEndian(static_cast<uint16_t>(values.size()), message);
    for (const std::string& value : values) {
      if (value == kNull || value == kUnchanged) {
        message += value == kNull ? 'n' : 'u';
        continue;
      }
      message += 't';
      AppendBigEndian(static_cast<uint32_t>(value.size()), message);
      message += value;
    }
    return std::get<proto::Insert>(Must(proto::Decode(message, {}))).new_row;
  }

  std::deque<std::string> messages_;
  Oid last_oid_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_TESTING_H_
