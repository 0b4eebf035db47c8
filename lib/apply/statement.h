// The SQL that writes one operation. Pure: no I/O.
//
// Every name in it is schema-qualified, operators included: the session keeps the role's
// search_path, which users' check and index functions rely on.
#ifndef PGBARGE_LIB_APPLY_STATEMENT_H_
#define PGBARGE_LIB_APPLY_STATEMENT_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/operation.h"

namespace pgbarge::apply {

struct Statement {
  // Where a parameter's value comes from.
  struct Parameter {
    bool from_key_row = false;  // Or else from the new row.
    size_t position = 0;
  };

  std::string sql;
  std::vector<Parameter> parameters;
  std::vector<Oid> parameter_types;
};

// Operations with the same plan and the same shape take the same statement.
std::string ShapeOf(const Operation& operation);

// For an insert, update or delete. The statement affects no row if the old row is missing.
Statement BuildStatement(const Operation& operation);

// Selects these columns' values, so that the server spells them as text.
Statement BuildEcho(absl::Span<const ColumnPlan> columns, bool from_key_row);

// The columns that an insert or update gives a value: all but unchanged TOAST.
std::vector<ColumnPlan> SentColumns(const Operation& operation);

std::string ColumnList(absl::Span<const ColumnPlan> columns);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_STATEMENT_H_
