// The SQL that writes a set of rows, and deals with their conflicts. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_SQL_DML_H_
#define PGBARGE_LIB_APPLY_SQL_DML_H_

#include <string>
#include <vector>

#include "lib/apply/plan/policy.h"
#include "lib/apply/sql/row_parameters.h"
#include "lib/state/conflicts.h"

namespace pgbarge::apply {

// What the rows that a statement affects or returns stand for.
struct ResultMeaning {
  // Changes that the statement has applied or skipped. Over all the statements for a set of rows,
  // these add up to the size of the set, unless a row is missing.
  bool settles_changes = false;
  bool records = false;  // Conflicts to insert into table pgbarge.conflicts.
  bool finds = false;    // Conflicts that remain unresolved.
};

// One SQL statement, and how to read its result.
struct Statement {
  std::string with;  // A WITH clause that must stay outermost if `sql` is wrapped in an INSERT.
  std::string sql;
  std::string columns;  // The definitions of the columns that it returns, if those are used.
  ResultMeaning result;
};

// Each statement takes the parameters of `rows`. Resolving ones raise no error at a conflict that
// `policy` passes over, so any number of them can share a round trip.
std::vector<Statement> BuildWrites(const RowSet& rows, const Policy& policy);

// Finds the ordinal of each row that would be in conflict if it alone were written now. There is no
// statement if none can be.
std::vector<Statement> BuildProbe(const RowSet& rows);

// Selects the key as text for a message.
Statement BuildKeyText(const RowSet& rows);

// Finds the conflicts to record: one for each row of `from`, which follows the word FROM.
Statement BuildRecord(const state::ConflictValues& values, const std::string& from,
                      std::string with = "");

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_DML_H_
