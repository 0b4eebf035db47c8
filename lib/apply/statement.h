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

// Records that an update or delete found no row. Takes the commit LSN as one more parameter.
Statement BuildMissingRecord(const std::string& slot, const Operation& operation);

// Selects the key as text for a message, with long values cut short.
Statement BuildKeyText(const TablePlan& plan);

std::string ColumnList(absl::Span<const ColumnPlan> columns);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_STATEMENT_H_
