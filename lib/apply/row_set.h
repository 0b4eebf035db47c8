// How the rows of a step reach the server: as parameters, which SQL reads as a table. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_ROW_SET_H_
#define PGBARGE_LIB_APPLY_ROW_SET_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/merge.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

inline constexpr catalog::WireType kLsn = {.oid = 3220, .array_oid = 3221};

// Rows with the same plan and the same shape take the same statements.
struct Shape {
  // What the new rows hold for a column.
  enum class Column : char { kSent, kUnchanged, kEither };

  // Any number of rows, as one array for each column.
  static constexpr size_t kArrays = 0;

  // Describes as many of `rows` as one statement takes, and shortens the span to those.
  static Shape Of(const Step& step, absl::Span<const Row* const>& rows);

  bool operator==(const Shape&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Shape& shape) {
    return Hash::combine(std::move(hash), shape.plan, shape.kind, shape.resolving,
                         shape.changes_key, shape.rows, shape.columns);
  }

  // Whether its statements are likely to be needed again.
  bool is_common() const;

  const TablePlan* plan = nullptr;
  Step::Kind kind = Step::Kind::kInsert;
  bool resolving = false;
  bool changes_key = false;
  size_t rows = 1;              // With a parameter for each value; or kArrays.
  std::vector<Column> columns;  // For each of the plan's. Empty for a delete.
};

// The table that statements know as `v`. Besides the expressions below, it has `v.ordinal`, which
// counts from 0, and `v.commit_lsn` if the shape is resolving or the table's rows are tracked.
class RowSet {
 public:
  explicit RowSet(Shape shape);

  const Shape& shape() const { return shape_; }

  // Of the target column's type, less any domain.
  static std::string OldValue(const ColumnPlan& column);
  static std::string NewValue(const ColumnPlan& column);
  // For a column of shape kEither.
  static std::string IsUnchanged(const ColumnPlan& column);

  // A subquery, in parentheses.
  std::string Sql() const;
  std::vector<Oid> ParameterTypes() const;
  // Sets `parameters`, which borrow from `rows` and `storage`.
  void Bind(absl::Span<const Row* const> rows, std::vector<std::string>& storage,
            pg::Parameters& parameters) const;

 private:
  struct Field {
    enum class Source : char { kOrdinal, kCommitLsn, kOldValue, kNewValue, kIsUnchanged };

    std::string Name() const;
    catalog::WireType Type() const;

    Source source = Source::kOrdinal;
    const ColumnPlan* column = nullptr;
  };

  std::string Converted(const Field& field, std::string value) const;
  std::string PackedSql() const;

  Shape shape_;
  std::vector<Field> fields_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_ROW_SET_H_
