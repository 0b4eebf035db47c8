// Detects DDL that changes a table's rows without logical decoding sending the change, such as a
// rewriting ALTER TABLE. It compares two signatures of the table, taken at different times.

#ifndef PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
#define PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// Returns the signature of each of `tables` that exists. It is comparable only with one from the
// same server. Signatures are stored, so their format may only gain fields.
absl::StatusOr<std::map<Oid, std::string>> ReadSignatures(pg::Connection& connection,
                                                          const std::vector<Oid>& tables);

// The query behind ReadSignatures(). $1 is the tables.
const char* SignaturesSql();

// Whether DDL between two signatures may have rewritten the rows, or made the name of a column, a
// composite's field or an enum label refer to other values.
bool WasAltered(const std::string& before, const std::string& after);

// Whether WasAltered() holds, or any column was added, dropped or altered, even if that was undone.
bool HasChangedShape(const std::string& before, const std::string& after);

// The parts of the difference between two signatures that a reader without a target asks for.
struct SignatureChange {
  bool has_other_files = false;
  bool has_other_columns = false;  // A column was added, dropped or altered.
  // The name of a column has passed to another, or a field or an enum label was renamed or
  // replaced.
  bool has_other_meaning = false;
  int columns_before = 0;  // The highest column number, at each of the two times.
  int columns_after = 0;
};
SignatureChange CompareSignatures(const std::string& before, const std::string& after);

// Whether the table or an ancestor has changed its parent or its schema.
bool HasMoved(const std::string& before, const std::string& after);

// Whether capture's event triggers were there at the first signature, and have been disabled,
// altered or dropped since.
bool WasCaptureInterrupted(const std::string& before, const std::string& after);
bool HasSameCapture(const std::string& before, const std::string& after);

// Returns hashtext() of the name that a column had, by its table's row type and its number. Empty
// if there was no such column.
std::string ColumnNameHash(const std::string& signature, Oid row_type, int column);

// Whether, between two signatures, the table may have been outside a publication that does not list
// it by name: by being unlogged, detached or in another schema. Also true after TRUNCATE, VACUUM
// FULL or a change of partitions.
bool MayHaveLeftPublication(const std::string& before, const std::string& after);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
