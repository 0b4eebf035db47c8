// Which table on the target receives the rows of a table on the source, and which of that table's
// rows are this source's.
#ifndef PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_
#define PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/mapping/rules.h"

namespace pgbarge::mapping {

// What the rules need to know of the source's catalog, by the source's names.
struct SourceNames {
  std::vector<std::string> search_path;
  std::set<catalog::TableName> tables;
  std::set<catalog::TableName> extension_members;
  // The table of each index and of each sequence that a column owns, and the parent of each
  // partition.
  std::map<catalog::TableName, catalog::TableName> tables_of_parts;
  std::map<catalog::TableName, catalog::TableName> parents;
  std::set<std::pair<catalog::TableName, std::string>> columns;  // At least those of shares.
  std::set<catalog::TableName> with_column_list;                 // In the publication.
};

// Maps the source's names to the target's. Code that pairs an object of the source with the
// target's asks this class, so that this is the only place that knows the rules. Columns keep their
// names.
//
// It does no I/O, and is thread-safe. Copies share what they have learned.
class TableMapping {
 public:
  // Maps every name to itself.
  TableMapping();

  // Returns InvalidArgument for a flag that is malformed.
  static absl::StatusOr<TableMapping> Make(const Flags& flags);

  const Flags& flags() const;
  const Rules& rules() const;
  bool renames() const { return !rules().schemas.empty() || !rules().tables.empty(); }
  bool has_shares() const { return !rules().shares.empty(); }
  // Whether the target's schema is other than the source's by more than what is left out.
  bool reshapes() const { return renames() || has_shares(); }

  // Adds to what is known of the source. A later entry replaces an earlier one.
  void Learn(SourceNames names) const;

  std::string TargetSchema(const std::string& schema) const;
  catalog::TableName TargetTable(const catalog::TableName& table) const;
  std::vector<catalog::TableName> TargetTables(std::vector<catalog::TableName> tables) const;

  // For any object in a schema. An extension's stays where it is. An index or a sequence goes with
  // its table, and if its name begins with the table's, so does the new one. `may_be_relation` is
  // false for a routine.
  catalog::TableName TargetName(const catalog::TableName& name, bool may_be_relation = true) const;

  // The shares of a source table, and those of them whose column only the target has.
  std::vector<Share> SharesOf(const catalog::TableName& table) const;
  std::vector<Share> FilledSharesOf(const catalog::TableName& table) const;

  // Returns the condition for this source's rows in the target of `table`, or "" if all are.
  std::string OwnRowsSql(const catalog::TableName& table) const;

  bool HasColumnList(const catalog::TableName& table) const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

// Returns " WHERE `condition`", or "" if that is empty.
inline std::string WhereSql(const std::string& condition) {
  return condition.empty() ? "" : " WHERE " + condition;
}

}  // namespace pgbarge::mapping

#endif  // PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_
