// Reads data types from a server's catalog, to decide whether values can be sent in binary.
#ifndef PGBARGE_LIB_CATALOG_TYPES_H_
#define PGBARGE_LIB_CATALOG_TYPES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// The type OIDs for a statement parameter that holds one value, or an array of values.
struct WireType {
  Oid oid = 0;
  Oid array_oid = 0;  // 0 if it is an array itself.
};

inline constexpr WireType kText = {.oid = 25, .array_oid = 1009};

struct Type {
  // The type itself, or its base type if it is a domain. `base_sql` is that type's qualified name.
  WireType base;
  std::string base_sql;
  // A type with the same OID on every server that can read this type's binary values. Zero if there
  // is none.
  WireType built_in;
  size_t integer_size = 0;        // For smallint, integer and bigint.
  bool holds_domain = false;      // An element or field is a domain, which input checks.
  bool is_quick_to_hash = false;  // Of fixed length, and with a hash function.
  bool is_sent_as_text = false;   // pgoutput sends it so even when it is asked for binary.
  // A description of the binary format. Two types, on any two servers, read each other's binary
  // values correctly if this is equal. The server hardly checks: it loads an int4 into a float4 as
  // garbage. Empty if part of the type has no binary format, or one that contains a local OID.
  std::string binary_form;
};

// Whether `sent` may hold an infinite interval (PostgreSQL 17), which an older reader would take
// for a finite one in binary.
bool HasUnreadableInterval(const Type& sent, int sender_version, int reader_version);

// One server's description of some tables and types.
struct Catalog {
  const Table* Find(const TableName& name) const;

  int version = 0;
  // Whether the session's DateStyle or IntervalStyle differs from what pg::Connection sets.
  bool has_other_styles = false;
  std::map<TableName, Table> tables;
  absl::flat_hash_map<Oid, Type> types;
};

// Describes the tables, and their columns' types along with `type_oids`.
absl::StatusOr<Catalog> ReadCatalog(pg::Connection& server, const std::vector<TableName>& names,
                                    const std::vector<Oid>& type_oids = {});

// Describes each of the types `oids`. A dropped type gets an empty description.
absl::StatusOr<absl::flat_hash_map<Oid, Type>> DescribeTypes(pg::Connection& connection,
                                                             const std::vector<Oid>& oids);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TYPES_H_
