// Builds the queries that make the target read the pages which a write is going to need. Does no
// I/O.
#ifndef PGBARGE_LIB_APPLY_SQL_LOOKUP_H_
#define PGBARGE_LIB_APPLY_SQL_LOOKUP_H_

#include <optional>
#include <string>

#include "lib/apply/sql/row_parameters.h"

namespace pgbarge::apply {

struct Lookup {
  RowParameters rows;
  // A query for the number of rows for which it had to wait for a read, and the microseconds that
  // those took. It needs an empty search_path, and enable_sort off.
  std::string sql;
};

// Returns the query that visits, for each row of `step`, the row that is to be changed and the
// place of its new values in each B-tree. Returns nothing if there is nothing to visit, or if
// planning a query could run code of the table's owner.
std::optional<Lookup> BuildLookup(const Step& step);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_LOOKUP_H_
