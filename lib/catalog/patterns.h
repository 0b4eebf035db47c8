// Parses the patterns of --tables and --exclude-tables, and matches them against a database.
//
// They work as for pg_dump --table: * and ? are wildcards, a dot follows the schema, letters fold
// to lower case, other regular expression syntax works, and double quotes turn all that off.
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

// Returns the offset of the first of `symbols` that is in neither double quotes nor brackets, or
// else the size of `text`.
size_t FindUnquoted(absl::string_view text, absl::string_view symbols);

// Returns the items of a comma-separated list, without surrounding spaces and without empty ones.
std::vector<std::string> SplitPatterns(absl::string_view list);

absl::StatusOr<Pattern> ParsePattern(absl::string_view text);

// Parses a comma-separated list, ignoring empty patterns and surrounding spaces. InvalidArgument if
// a pattern is malformed.
absl::StatusOr<std::vector<Pattern>> ParsePatterns(absl::string_view list);

// Whether two lists of patterns select the same tables in any database, judging by their text
// alone.
bool AreEquivalent(const std::vector<Pattern>& a, const std::vector<Pattern>& b);
// Whether the list `given` is empty, or equivalent to the list `remembered`. False if either is
// malformed.
bool IsSameSelection(const std::string& given, const std::string& remembered);

// Returns the relations that `pattern` matches, and their partitions. A pattern without a schema
// matches only what is visible in the role's search_path. InvalidArgument if the server rejects the
// regular expression.
absl::StatusOr<std::set<Oid>> Match(pg::Connection& connection, const Pattern& pattern);

using OnNoMatch = absl::FunctionRef<void(const Pattern&, const absl::Status& problem)>;

// Returns the `candidates` that match the list `tables` and neither of the other lists. An
// empty `tables` matches all. Calls `on_no_match` for each pattern that matches no table.
absl::StatusOr<std::set<Oid>> Select(pg::Connection& source, const std::string& tables,
                                     const std::string& excluded_tables,
                                     const std::string& excluded_data, std::set<Oid> candidates,
                                     OnNoMatch on_no_match);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_PATTERNS_H_
