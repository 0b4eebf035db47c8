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

// A type as a parameter names it, alone or in an array.
struct WireType {
  Oid oid = 0;
  Oid array_oid = 0;  // 0 if it is an array itself.
};

inline constexpr WireType kText = {.oid = 25, .array_oid = 1009};

struct Type {
  // The type under any domains, and its qualified name.
  WireType base;
  std::string base_sql;
  // A type that every server has under the same OID, and that reads this one's binary values.
  WireType built_in;
  size_t integer_size = 0;        // For smallint, integer and bigint.
  bool holds_domain = false;      // As an element or a field, which reading a value checks.
  bool is_quick_to_hash = false;  // Of fixed length, and with a hash function.
  // Two types, on any two servers, read each other's binary values rightly if this is the same for
  // both. The server itself hardly checks: it loads an int4 into a float4 as garbage.
  // Empty if some part of the type has no binary form, or has one that holds a local OID.
  std::string binary_form;
};

// Whether `sent` may hold an infinite interval, whose binary form the reader takes for a finite
// one.
bool HasUnreadableInterval(const Type& sent, int sender_version, int reader_version);

// What one server says about some tables.
struct Catalog {
  const Table* Find(const TableName& name) const;

  int version = 0;
  // Whether the session writes dates or intervals otherwise than pg::Connection sets it to.
  bool has_other_styles = false;
  std::map<TableName, Table> tables;
  absl::flat_hash_map<Oid, Type> types;
};

// Describes the tables, and their columns' types along with `type_oids`.
absl::StatusOr<Catalog> ReadCatalog(pg::Connection& server, const std::vector<TableName>& names,
                                    std::vector<Oid> type_oids = {});

// Has an entry for each of `oids`; that of a dropped type is all empty.
absl::StatusOr<absl::flat_hash_map<Oid, Type>> DescribeTypes(pg::Connection& connection,
                                                             const std::vector<Oid>& oids);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TYPES_H_
