// The options of the wal2json plugin that pgbarge takes.
#ifndef PGBARGE_LIB_SINKS_JSON_WAL2JSON_OPTIONS_H_
#define PGBARGE_LIB_SINKS_JSON_WAL2JSON_OPTIONS_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace pgbarge::sinks {

struct Wal2JsonOptions {
  // An unset part is the plugin's "*".
  struct TablePattern {
    std::optional<std::string> schema;
    std::optional<std::string> table;
  };

  static absl::StatusOr<Wal2JsonOptions> Parse(const std::vector<std::string>& options);
  bool Shows(const std::string& schema, const std::string& table) const;

  int version = 2;
  // Unless they are set, format 2 has these three in its B and C lines alone.
  std::optional<bool> xids;
  std::optional<bool> timestamp;
  std::optional<bool> lsn;
  bool primary_key = false;
  bool schemas = true;
  bool transaction = true;
  bool types = true;
  bool type_oids = false;
  bool numbers_as_strings = false;
  std::string actions = "IUDT";
  std::vector<TablePattern> filtered;
  std::optional<std::vector<TablePattern>> added;
};

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_JSON_WAL2JSON_OPTIONS_H_
