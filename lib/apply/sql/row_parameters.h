// How the rows of a step reach the server: as parameters, which SQL reads as a table. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_
#define PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/merge.h"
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
  // If the plan runs as the table's owner, that subquery reads the record $1, and this is the
  // expression that makes the record of the parameters. A function takes only 100 arguments.
  std::string InputSql() const;
  std::vector<Oid> ParameterTypes() const;
  // Sets `parameters`, which borrow from `rows` and `storage`.
  void Bind(absl::Span<const Row* const> rows, std::vector<std::string>& storage,
            pg::Parameters& parameters) const;

 private:
  struct Field {
    enum class Source : char { kOrdinal, kCommitLsn, kOldValue, kNewValue, kIsUnchanged };

    std::string Name() const;
    catalog::WireType Type() const;
    // Whether it arrives as another type than its column's, and goes through its text.
    bool is_converted() const;
    std::string TypeSql() const;  // Before the cast from text, if there is one.

    Source source = Source::kOrdinal;
    const ColumnPlan* column = nullptr;
  };

  bool is_packed() const { return shape_.rows == 1 && shape_.plan->packs_old_values(); }
  // The two halves of a conversion. Only the second can run a user's code.
  std::string AsText(const Field& field, const std::string& value) const;
  static std::string FromText(const Field& field, const std::string& value);
  // A subquery with a column for each field, as the parameters have it.
  std::string WireSql() const;
  // A field of that subquery, or of the one packed row, up to the cast from text.
  std::string Received(const Field& field) const;
  // The fields in one record for each row, or if they are too many, the old values in a second one.
  std::vector<std::vector<Field>> Records() const;

  Shape shape_;
  std::vector<Field> fields_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_ROW_PARAMETERS_H_
