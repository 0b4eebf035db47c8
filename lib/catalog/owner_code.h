// Finds code that an object's owner has attached to it, and that would run with the privileges of
// whoever creates, reads or writes the object. as_owner.h runs such code as the owner instead.
//
// A function call is harmless if the function is immutable and its owner has this session's
// privileges, or if it is a built-in operator, cast or clock function. Any other call counts as the
// owner's code, because even a built-in such as query_to_xml() can run arbitrary SQL.
#ifndef PGBARGE_LIB_CATALOG_OWNER_CODE_H_
#define PGBARGE_LIB_CATALOG_OWNER_CODE_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/catalog/objects.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// Sets the flags in Table::owner, and Column::default_has_code. Each of `members` pairs a table
// with its own OID or that of one of its partitions. Takes no round trip if `members` is empty.
absl::Status FindOwnerCode(pg::Connection& connection,
                           const std::vector<std::pair<Table*, Oid>>& members);

// Whether writing rows to `table` can run its owner's code. `is_given` tells whether the rows have
// a value for a column. If not, the column's default is evaluated.
bool WritingRunsOwnerCode(const Table& table, absl::FunctionRef<bool(const std::string&)> is_given);

// The objects whose DDL can run an owner's code.
struct CodeInDdl {
  // Objects whose creation runs code, by checking a literal against a domain, simplifying an
  // expression, or scanning a table.
  std::set<Address> objects;
  std::set<Oid> partitions;  // Tables for which ATTACH PARTITION runs code.
};

// Searches the whole database, regardless of who owns the objects.
absl::StatusOr<CodeInDdl> FindCodeInDdl(pg::Connection& connection);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_OWNER_CODE_H_
