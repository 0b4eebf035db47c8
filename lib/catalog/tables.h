// Reads the definitions of tables, with their columns and indexes, from a server's catalog.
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

// The schema in which pgbarge keeps its own state. It is never replicated.
inline constexpr absl::string_view kStateSchema = "pgbarge";
// The schema of the outbox.
inline constexpr absl::string_view kOutboxSchema = "pgbarge_outbox";
// The schema and the publication through which a source records its schema changes.
inline constexpr absl::string_view kCaptureSchema = "pgbarge_capture";
// Keeps capture from recording the DDL of the current transaction, which is pgbarge's own.
inline constexpr const char* kSilenceCaptureSql = "SET LOCAL pgbarge_capture.commands = 'x';";

// The schema of the trigger function with which a cutover blocks writes. It is never replicated.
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
  bool default_has_code = false;     // Its default runs the owner's code (owner_code.h).
  std::string collation;             // Empty for none, and for the database's.
  bool is_nondeterministic = false;  // Its collation takes different texts for equal.
};

// A valid index that can find a row by equality: a B-tree or a key WITHOUT OVERLAPS. It is not
// partial, and has only plain columns in their own collations.
struct Index {
  struct Key {
    std::string column;
    std::string equals_sql;  // As in "OPERATOR(pg_catalog.=)".
  };

  // Whether the index rejects a duplicate key at once. False for a deferrable constraint, and for
  // WITHOUT OVERLAPS.
  bool unique = false;
  std::vector<Key> keys;
};

// A table's owner, and where that role has attached code to the table (see owner_code.h). All
// fields are unset if the owner has this session's privileges anyway.
struct Owner {
  std::string role;
  // Code in an index, extended statistics or a partition key. Planning any query on the table can
  // run it.
  bool has_code_in_planning = false;
  // Code that writing can run: any in planning, or in a constraint, a generated column, a domain, a
  // cast, or a replica trigger or rule.
  bool has_code = false;
  bool is_under_row_security = false;  // By FORCE ROW LEVEL SECURITY.
};

struct Table {
  enum class Kind { kOrdinary, kPartitioned, kOther };

  const Column* FindColumn(absl::string_view column) const;
  // Returns the table's name for a FROM clause, so that it covers partitions but not inheritance
  // children.
  std::string OnlySql() const;

  Oid oid = 0;
  TableName name;
  // The quoted name under which its columns are altered: its own, or that of a partition's root.
  std::string root_sql;
  Kind kind = Kind::kOther;
  std::vector<Column> columns;
  std::vector<Index> indexes;  // The replica identity first, then the primary key.
  std::vector<Oid> leaves;     // The tables that store its rows: itself, or its partitions.
  // Whether the table or a partition has a trigger or rule that is ENABLE REPLICA or ALWAYS.
  bool has_replica_triggers = false;
  Owner owner;
};

// Describes those of `names` that exist, in a fixed number of round trips.
absl::StatusOr<std::map<TableName, Table>> DescribeTables(pg::Connection& connection,
                                                          const std::vector<TableName>& names);

// Returns a query for the OIDs of the types of the tables' columns. It takes $1 and $2.
pg::Request ColumnTypesRequest(const std::vector<TableName>& names);

// Returns a query with one row for each of `names`, in order. The row's text changes whenever DDL
// alters the table's columns, defaults, indexes, partitions, triggers or rules, or anything that
// Owner depends on. The query takes no lock on the tables.
pg::Request FingerprintRequest(const std::vector<TableName>& names);

// The partitioned tables that have a foreign key to one of `leaves`, and no rows outside `leaves`.
absl::StatusOr<std::vector<TableName>> FindReferencingParents(pg::Connection& connection,
                                                              const std::vector<Oid>& leaves);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TABLES_H_
