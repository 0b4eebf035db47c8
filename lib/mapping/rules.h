// Parses the flags that rename, filter and share tables. No I/O.
#ifndef PGBARGE_LIB_MAPPING_RULES_H_
#define PGBARGE_LIB_MAPPING_RULES_H_

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/patterns.h"
#include "lib/source/filters.h"

namespace pgbarge::mapping {

// Each flag's values, as the user has written them.
struct Flags {
  bool operator==(const Flags&) const = default;

  std::vector<std::string> renamed_schemas;
  std::vector<std::string> renamed_tables;
  std::vector<std::string> row_filters;
  std::vector<std::string> excluded_columns;
  std::vector<std::string> excluded_table_data;
  std::vector<std::string> shared_by;
};

struct FlagKind {
  const char* name;  // It is stored, so must not change.
  std::vector<std::string> Flags::*values;
  bool is_list;  // A value is a comma-separated list.
};

inline constexpr auto kFlagKinds =
    std::to_array<FlagKind>({{"--rename-schema", &Flags::renamed_schemas, true},
                             {"--rename-table", &Flags::renamed_tables, true},
                             {"--where", &Flags::row_filters, false},
                             {"--exclude-columns", &Flags::excluded_columns, true},
                             {"--exclude-table-data", &Flags::excluded_table_data, true},
                             {"--shared-by", &Flags::shared_by, false}});

// Returns `flags` with one item in each value, in order, and without blank or repeated ones.
Flags Normalized(Flags flags);

// Converts to and from texts such as "--where=t: id > 0".
std::vector<std::string> ToArguments(const Flags& flags);
Flags FromArguments(const std::vector<std::string>& arguments);

// For a schema, the pattern's `table` matches the schema's name, and only `schema` is set.
struct Rename {
  catalog::Pattern pattern;
  std::string schema;  // Empty for the one that the source's schema maps to.
  std::string name;    // Empty for the source's.
};

// In a table that several sources write, this source's rows are those with `value` in `column`.
struct Share {
  bool operator==(const Share&) const = default;

  std::string column;
  std::string value;
  std::string type;  // Of the column, where pgbarge creates it.
};

struct ShareRule {
  std::vector<catalog::Pattern> tables;  // Empty for all.
  Share share;
};

struct Rules {
  std::vector<Rename> schemas;
  std::vector<Rename> tables;
  std::vector<ShareRule> shares;
  source::Filters filters;
};

// Returns InvalidArgument, with the flag's name, for a value that is malformed.
absl::StatusOr<Rules> ParseRules(const Flags& flags);

}  // namespace pgbarge::mapping

#endif  // PGBARGE_LIB_MAPPING_RULES_H_
