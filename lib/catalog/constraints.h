// Reads a table's unique and exclusion constraints as SQL expressions, so that a query can find
// conflicting rows.
//
// The expressions name columns without a table alias. Reading them can wait for a lock on the
// table, which DescribeTables() in tables.h never does.
#ifndef PGBARGE_LIB_CATALOG_CONSTRAINTS_H_
#define PGBARGE_LIB_CATALOG_CONSTRAINTS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// A unique index or an exclusion constraint. Two rows conflict if both satisfy `condition_sql`, and
// each term's operator is true between their values.
struct Constraint {
  struct Term {
    std::string expression_sql;
    std::string operator_sql;  // As in "OPERATOR(pg_catalog.=)".
    std::string collate_sql;   // As in "COLLATE pg_catalog.\"C\"", or empty.
  };

  std::string name;
  std::string table_sql;  // The table, or the partition that alone has this constraint.
  std::string condition_sql;
  bool nulls_not_distinct = false;
  std::vector<std::string> columns;  // The columns that it reads.
  std::vector<Term> terms;
};

struct Constraints {
  std::vector<Constraint> immediate;
  std::vector<Constraint> deferrable;
  // By column name: the expression of each generated column, and of each default that is not
  // volatile.
  std::map<std::string, std::string> computed_sql;
  std::set<std::string> volatile_defaults;  // Columns with a default such as nextval().
};

// Returns the constraints of each of `tables`, in a fixed number of round trips.
absl::StatusOr<std::map<Oid, Constraints>> DescribeConstraints(pg::Connection& connection,
                                                               const std::vector<Oid>& tables);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_CONSTRAINTS_H_
