// The SQL that writes a set of rows, and deals with their conflicts. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_STATEMENT_H_
#define PGBARGE_LIB_APPLY_STATEMENT_H_

#include <string>
#include <vector>

#include "lib/apply/policy.h"
#include "lib/apply/row_set.h"

namespace pgbarge::apply {

// The flags say what the rows that it affects or returns stand for.
struct Statement {
  std::string sql;
  bool settles_changes = false;  // Changes that are dealt with. A step's statements cover all.
  bool records = false;          // New rows in pgbarge.conflicts.
  bool finds = false;            // Conflicts that are not dealt with.
};

// Each statement takes the parameters of `rows`. Resolving ones raise no error at a conflict that
// `policy` passes over, so any number of them can share a round trip.
std::vector<Statement> BuildWrites(const RowSet& rows, const Policy& policy);

// Finds the ordinal of each row that would be in conflict if it alone were written now. There is no
// statement if none can be.
std::vector<Statement> BuildProbe(const RowSet& rows);

// Selects the key as text for a message.
std::string KeyTextSql(const RowSet& rows);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_STATEMENT_H_
