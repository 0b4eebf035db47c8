// The row filters and column lists that pgbarge gives the tables of its own publication, and the
// objects that a column list hides from the target.
#ifndef PGBARGE_LIB_SOURCE_FILTERS_H_
#define PGBARGE_LIB_SOURCE_FILTERS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/connection.h"
#include "lib/source/findings.h"
#include "lib/source/publications.h"

namespace pgbarge::source {

struct FilterRule {
  catalog::Pattern tables;
  std::string argument;
};

struct Filters {
  bool has_rows_or_columns() const { return !rows.empty() || !columns.empty(); }
  bool empty() const { return !has_rows_or_columns() && excluded_data.empty(); }

  std::vector<FilterRule> rows;  // Each has a condition. A row must meet all of its table's.
  std::vector<FilterRule>
      columns;                // Each has a regular expression for the columns that are left out.
  std::string excluded_data;  // A list of patterns, for tables that are created but not published.
};

// Returns the filter of each of `tables` that `filters` give one. The `unlisted` columns of a table
// are left out too. If `findings` is given, a rule that applies to nothing is a blocker.
absl::StatusOr<std::map<Oid, TableFilter>> ResolveFilters(
    pg::Connection& source, const Filters& filters, const std::set<Oid>& tables,
    Findings* findings = nullptr, const std::map<Oid, std::set<std::string>>& unlisted = {});

// Gives each of `tables` its filter, and tries that in a publication that is rolled back. A filter
// under which UPDATE would fail shows in the table's `identity` if REPLICA IDENTITY FULL helps, and
// else in its `problem`.
absl::Status AttachFilters(pg::Connection& source, const std::map<Oid, TableFilter>& filters,
                           std::vector<UserTable>& tables);

// Returns the table as ALTER PUBLICATION takes it.
std::string MemberSql(const UserTable& table);

// Conditions on `member`, a row of pg_publication_rel from PostgreSQL 15, and on `key`, an array of
// the columns of its replica identity. UPDATE and DELETE fail unless both hold. Under FULL, the
// first always does, and the second only without a column list.
inline constexpr const char* kKeyCoversFilterSql = R"(ARRAY(
    SELECT captured[1]::int2 FROM regexp_matches(member.prqual::text, ':varattno (\d+)', 'g') captured) <@ key)";
inline constexpr const char* kListCoversKeySql =
    "(member.prattrs IS NULL OR key <@ member.prattrs::int2[])";

// Returns a query for the addresses of the columns that `seeds` selects, as a table and a name, and
// of all that cannot exist without them. A table's partitions and parents lose those columns too.
std::string HiddenObjectsSql(absl::string_view seeds);

struct HiddenObject {
  Oid catalog = 0;
  Oid oid = 0;
  int column = 0;
  std::string identity;  // As pg_identify_object() gives it.
};

// Returns what the column lists of `tables` hide. A generated column that is not listed does not
// count.
absl::StatusOr<std::vector<HiddenObject>> ListHiddenObjects(
    pg::Connection& source, const std::vector<PublishedTable>& tables);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_FILTERS_H_
