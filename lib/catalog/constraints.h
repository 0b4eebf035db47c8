// What decides whether two rows of a table may exist together, as SQL.
//
// Expressions name the table's columns without a qualifier. Reading them can wait for a lock on the
// table, which describing it (tables.h) never does.
#ifndef PGBARGE_LIB_CATALOG_CONSTRAINTS_H_
#define PGBARGE_LIB_CATALOG_CONSTRAINTS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// A unique index or an exclusion constraint. Two rows clash if both meet the condition, and each
// term's operator holds between them.
struct Constraint {
  struct Term {
    std::string expression_sql;
    std::string operator_sql;  // As in "OPERATOR(pg_catalog.=)".
    std::string collate_sql;   // As in "COLLATE pg_catalog.\"C\"", or empty.
  };

  std::string name;
  std::string table_sql;  // The table, or the partition that alone has this constraint.
  std::string condition_sql;
  bool nulls_clash = false;
  std::vector<std::string> columns;  // That it reads.
  std::vector<Term> terms;
};

struct Constraints {
  std::vector<Constraint> immediate;
  std::vector<Constraint> deferrable;
  // By column: the expression of each generated column, and each default that can be foreseen.
  std::map<std::string, std::string> computed_sql;
  std::set<std::string> volatile_defaults;  // The columns with any other, such as nextval().
};

// Has an entry for each of `tables`. Takes a fixed number of round trips.
absl::StatusOr<std::map<Oid, Constraints>> DescribeConstraints(pg::Connection& connection,
                                                               const std::vector<Oid>& tables);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_CONSTRAINTS_H_
