// Finds the code that an object's owner can have run by whoever creates, reads or writes it.
//
// A call is harmless if the function is immutable and its owner has this session's rights, or if it
// is a built-in operator, cast or clock. Any other counts as the owner's code, as a built-in
// function such as query_to_xml() can run any SQL. as_owner.h runs such code with the owner's
// rights.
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

// Fills in Table::owner and Column::default_has_code. Each of `members` is a table, and the OID of
// that table or of one of its partitions. Takes no round trip if there are none.
absl::Status FindOwnerCode(pg::Connection& connection,
                           const std::vector<std::pair<Table*, Oid>>& members);

// Whether writing rows that have values for the columns that `is_given` accepts can run such code.
bool WritingRunsOwnerCode(const Table& table, absl::FunctionRef<bool(const std::string&)> is_given);

struct CodeInDdl {
  // Creating one of these runs code: it checks a literal against a domain, simplifies an
  // expression, or scans a table.
  std::set<Address> objects;
  std::set<Oid> partitions;  // Attaching one of these does.
};

// Of the whole database, whoever owns the objects.
absl::StatusOr<CodeInDdl> FindCodeInDdl(pg::Connection& connection);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_OWNER_CODE_H_
