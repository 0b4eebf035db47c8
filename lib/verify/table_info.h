// Reads what a comparison needs from one server's catalog: tables, sizes, unique keys and types.
#ifndef PGBARGE_LIB_VERIFY_TABLE_INFO_H_
#define PGBARGE_LIB_VERIFY_TABLE_INFO_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::verify {

// A column's type, or its base type if it is a domain.
struct ValueType {
  std::string name;  // As in "int4", if every server has the type. Otherwise empty.
  int modifier = -1;
  std::string send_function;
  std::string binary_form;                   // As in catalog::Type.
  std::shared_ptr<const ValueType> element;  // Of an array.
};

// A table's size and unique keys, and whether it can be read in ranges of ctids.
struct Storage {
  uint64_t pages = 0;
  uint64_t longest_leaf_pages = 0;
  bool can_read_ctid = false;  // Needs SELECT on the whole table, not only on columns.
  bool has_foreign_leaf = false;
  // The column names of each unique index, the primary key first. Unlike catalog::Index, this
  // includes deferrable keys and keys in any collation.
  std::vector<std::vector<std::string>> unique_keys;
};

// One server's settings, and its description of the compared tables.
struct TableInfo {
  struct TypeNode {
    ValueType type;
    Oid domain_base = 0;
    Oid element = 0;
  };

  ValueType TypeOf(Oid oid, int modifier) const;

  int version = 0;
  std::string server_encoding;
  std::string client_encoding;
  std::string time_zone;
  std::string hash_sample;  // The result of HashSampleSql().
  std::map<catalog::TableName, catalog::Table> tables;
  absl::flat_hash_map<Oid, Storage> storage;  // For each of `tables`.
  absl::flat_hash_map<Oid, TypeNode> types;
};

// Describes those of `names` that exist, in a fixed number of round trips.
absl::StatusOr<TableInfo> ReadTableInfo(pg::Connection& connection,
                                        const std::vector<catalog::TableName>& names);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_TABLE_INFO_H_
