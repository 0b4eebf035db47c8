// Tables, columns and indexes as a server describes them.
#ifndef PGBARGE_LIB_CATALOG_TABLES_H_
#define PGBARGE_LIB_CATALOG_TABLES_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// Where pgbarge keeps its own state. It is never replicated.
inline constexpr absl::string_view kStateSchema = "pgbarge";
// Where a cutover puts the function of its fence. That is not replicated either.
inline constexpr absl::string_view kFenceSchema = "pgbarge_fence";

struct TableName {
  std::string Quoted() const;    // For SQL: "public"."orders"
  std::string ToString() const;  // For messages: "public.orders"
  std::string Unquoted() const { return schema + "." + name; }
  bool operator==(const TableName&) const = default;
  bool operator<(const TableName& other) const {
    return std::tie(schema, name) < std::tie(other.schema, other.name);
  }

  std::string schema;
  std::string name;
};

struct Column {
  std::string name;
  Oid type_oid = 0;
  int type_modifier = -1;
  std::string type_sql;       // With its modifier, as in "numeric(10,2)".
  bool not_null = false;      // No row has a NULL.
  bool refuses_null = false;  // No new row may have one. Also under NOT NULL ... NOT VALID.
  bool generated = false;
  bool is_virtual = false;  // Generated when it is read, and never published.
  bool identity_always = false;
  bool has_default = false;
  bool default_has_code = false;  // As in Owner.
  std::string collation;          // Empty for none, and for the database's.
};

// A valid B-tree or key WITHOUT OVERLAPS, over plain columns in their own collations, and over all
// rows.
struct Index {
  struct Key {
    std::string column;
    std::string equals_sql;  // As in "OPERATOR(pg_catalog.=)".
  };

  // Rows clash if and only if their keys are equal. A deferrable key allows that for a while.
  bool unique = false;
  std::vector<Key> keys;
};

// A table's owner who lacks this session's rights, and where that role has put code of its choice:
// any call but of a harmless function (owner_code.h). All is unset for any other owner.
struct Owner {
  std::string role;
  // In an index, statistics or a partition key. Planning any query of the table can run that.
  bool has_code_in_planning = false;
  // There, or in a constraint, a generated column, a domain, a cast, or a trigger or rule that runs
  // under the replica role.
  bool has_code = false;
  bool is_under_row_security = false;  // By FORCE ROW LEVEL SECURITY.
};

struct Table {
  enum class Kind { kOrdinary, kPartitioned, kOther };

  const Column* FindColumn(absl::string_view column) const;
  // Names the table's own rows in SQL: its partitions' but not its inheritance children's.
  std::string OnlySql() const;

  Oid oid = 0;
  TableName name;
  Kind kind = Kind::kOther;
  std::vector<Column> columns;
  std::vector<Index> indexes;  // The replica identity first, then the primary key.
  std::vector<Oid> leaves;     // The tables that store its rows: itself, or its partitions.
  // Whether it or a partition has a trigger or rule that runs under the replica role.
  bool has_replica_actions = false;
  Owner owner;
};

// Describes those of `names` that exist, in a fixed number of round trips.
absl::StatusOr<std::map<TableName, Table>> DescribeTables(pg::Connection& connection,
                                                          const std::vector<TableName>& names);

// Selects for each of `names` a text that changes with the table's columns, defaults, indexes,
// partitions, triggers and rules, and with all else that decides its Owner. Takes no lock on the
// tables.
pg::Request FingerprintRequest(const std::vector<TableName>& names);

// The partitioned tables that have a foreign key to one of `leaves`, and no rows outside `leaves`.
absl::StatusOr<std::vector<TableName>> FindReferencingParents(pg::Connection& connection,
                                                              const std::vector<Oid>& leaves);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TABLES_H_
