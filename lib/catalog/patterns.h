// Table patterns, as for pg_dump --table: * and ? are wildcards, a dot follows the schema, letters
// fold to lower case, other regular expression syntax works, and double quotes turn all that off.
#ifndef PGBARGE_LIB_CATALOG_PATTERNS_H_
#define PGBARGE_LIB_CATALOG_PATTERNS_H_

#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

struct Pattern {
  std::string text;  // As it was written.
  // Regular expressions, each for a whole name. The first two may be empty.
  std::string database;
  std::string schema;
  std::string table;
};

// Splits at commas, ignoring spaces around patterns and empty ones. InvalidArgument if one is
// malformed.
absl::StatusOr<std::vector<Pattern>> ParsePatterns(absl::string_view list);

// Whether both select the same tables in any database, judging by their spelling.
bool AreEquivalent(const std::vector<Pattern>& a, const std::vector<Pattern>& b);
// The same for two lists, of which `given` may also be empty.
bool IsSameSelection(const std::string& given, const std::string& remembered);

// The relations that match, and their partitions. Without a schema, a pattern matches only what the
// role's search_path makes visible. InvalidArgument if the server rejects its regular expression.
absl::StatusOr<std::set<Oid>> Match(pg::Connection& connection, const Pattern& pattern);

using OnNoMatch = absl::FunctionRef<void(const Pattern&, const absl::Status& problem)>;

// Those of `candidates` that two lists of patterns select. An empty `tables` means all.
absl::StatusOr<std::set<Oid>> Select(pg::Connection& source, const std::string& tables,
                                     const std::string& excluded_tables, std::set<Oid> candidates,
                                     OnNoMatch on_no_match);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_PATTERNS_H_
