// Passes a set of rows to the target as statement parameters, which SQL reads as a table. Does no
// I/O.
#ifndef PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_
#define PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/merge.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

inline constexpr catalog::WireType kLsn = {.oid = 3220, .array_oid = 3221};

// Everything that the SQL for a set of rows depends on. Sets of equal shape share prepared
// statements.
struct Shape {
  // Whether a column's new value is sent in all rows, is unchanged TOAST in all, or varies.
  enum class Column : char { kSent, kUnchanged, kEither };

  // The value of `rows` for a statement that takes any number of rows, as one array for each
  // column.
  static constexpr size_t kArrays = 0;

  // Returns the shape of as many leading `rows` as one statement takes, and shortens `rows` to
  // those.
  static Shape Of(const Step& step, absl::Span<const Row* const>& rows);

  bool operator==(const Shape&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Shape& shape) {
    return Hash::combine(std::move(hash), shape.plan, shape.kind, shape.resolving, shape.rekey,
                         shape.rows, shape.columns);
  }

  bool changes_key() const { return rekey != Step::Rekey::kNone; }
  // Whether the shape is likely to recur, so that its statements are worth keeping prepared.
  bool is_common() const;

  const TablePlan* plan = nullptr;
  Step::Kind kind = Step::Kind::kInsert;
  bool resolving = false;
  Step::Rekey rekey = Step::Rekey::kNone;
  size_t rows = 1;              // The number of rows, or kArrays.
  std::vector<Column> columns;  // One for each of plan->columns. Empty if only keys are passed.
};

// The rows of one statement, which its SQL reads as table `v`. Besides the columns that the
// functions below name, it has `v.ordinal`, which counts from 0. It has `v.commit_lsn` if the shape
// is resolving or the table has deferrable constraints.
class RowParameters {
 public:
  explicit RowParameters(Shape shape);

  const Shape& shape() const { return shape_; }

  // The expressions for a column's old and new value. Their type is that of the target column, or
  // its base type if that is a domain.
  static std::string OldValue(const ColumnPlan& column);
  static std::string NewValue(const ColumnPlan& column);
  // The condition that a column of shape kEither is unchanged TOAST in this row.
  static std::string IsUnchanged(const ColumnPlan& column);

  // The subquery that yields the rows, in parentheses.
  std::string Sql() const;
  // The expression that packs all parameters into one record. If the plan runs as the table's
  // owner, Sql() reads that record as $1, because it then runs inside a function, which can take
  // only 100 arguments.
  std::string InputSql() const;
  // The expression for the number of rows.
  std::string CountSql() const;
  std::vector<Oid> ParameterTypes() const;
  // Sets `parameters` to the values of `rows`. They point into `rows` and `storage`.
  void Bind(absl::Span<const Row* const> rows, std::vector<std::string>& storage,
            pg::Parameters& parameters) const;

 private:
  struct Field {
    enum class Source : char { kOrdinal, kCommitLsn, kOldValue, kNewValue, kIsUnchanged };

    std::string Name() const;
    catalog::WireType Type() const;
    // Whether the value arrives as another type than its column's, and is converted through text.
    bool is_converted() const;
    std::string TypeSql() const;  // Before the cast from text, if there is one.

    Source source = Source::kOrdinal;
    const ColumnPlan* column = nullptr;
  };

  bool is_packed() const { return shape_.rows == 1 && shape_.plan->packs_old_values(); }
  // AsText() and FromText() are the two halves of a conversion. Only FromText() can run a user's
  // code.
  std::string AsText(const Field& field, const std::string& value) const;
  static std::string FromText(const Field& field, const std::string& value);
  // A subquery with one column for each field, straight from the parameters.
  std::string WireSql() const;
  // The expression for a field of WireSql(), or of a single packed row, before FromText().
  std::string Received(const Field& field) const;
  // Groups the fields of a row into one record. If they are too many, the old values form a second
  // record.
  std::vector<std::vector<Field>> Records() const;

  Shape shape_;
  std::vector<Field> fields_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_
