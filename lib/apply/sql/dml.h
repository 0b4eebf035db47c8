// Builds the INSERT, UPDATE and DELETE statements for a set of rows, with or without conflict
// handling. Does no I/O.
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
  bool counts_changes = false;
  bool records = false;  // Conflicts to insert into table pgbarge.conflicts.
  bool finds = false;    // Conflicts that remain unresolved.
};

// One SQL statement, and how to read its result.
struct Statement {
  std::string with;  // A WITH clause that must stay outermost if `sql` is wrapped in an INSERT.
  std::string sql;
  bool is_query = true;  // False for a plain INSERT, UPDATE or DELETE.
  std::string columns;   // The definitions of the columns that it returns, if those are used.
  ResultMeaning result;
};

// Returns the statements that write `rows`, each of which takes the parameters of `rows`. If the
// shape is `resolving`, a conflict that `policy` skips or overwrites raises no error, so any number
// of such statements can be pipelined.
std::vector<Statement> BuildWrites(const RowParameters& rows, const Policy& policy);

// Returns a query for the ordinal of each of `rows` that would be in conflict, or find no row, if
// it alone were written now. Returns no statement if that cannot happen.
std::vector<Statement> BuildProbe(const RowParameters& rows);

// Returns a query that runs `statement`, and fails with state::kRowsDiffer unless that affects or
// returns `count` rows. The table must have no rules.
std::string FailUnlessCountSql(const Statement& statement, const std::string& count);

// Returns a query for the key of `rows` as text, for an error message.
Statement BuildKeyText(const RowParameters& rows);

// Returns a query for rows of table pgbarge.conflicts, one for each row of `from`. `from` is the
// text after the keyword FROM.
Statement BuildRecord(const state::ConflictValues& values, const std::string& from,
                      std::string with = "");

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_DML_H_
