// A database's schema as a whole: its objects, and how they depend on each other.

#ifndef PGBARGE_LIB_CATALOG_OBJECTS_H_
#define PGBARGE_LIB_CATALOG_OBJECTS_H_

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// The OIDs of a system catalog, and of a row in it.
using Address = std::pair<Oid, Oid>;

inline Address TableAddress(Oid table) {
  constexpr Oid kPgClass = 1259;
  return {kPgClass, table};
}

struct Object {
  // The same in any database that has the object, as in "index public.orders_day".
  std::string Name() const { return kind + " " + identity; }

  Address address;  // Zeros for a column, an owner, privileges and a user mapping.
  std::string kind;
  std::string identity;
  Oid table = 0;                // The relation that it is, or belongs to.
  std::string digest;           // Of its definition. A stored format.
  std::string portable_digest;  // Less exact, for servers of different major versions.
};

// All that users have created, but for pgbarge's own, publications, and what comes with an
// extension or with another object. Call it outside a transaction.
absl::StatusOr<std::vector<Object>> ListObjects(pg::Connection& connection);

// From each object to those that it cannot exist without.
using Dependencies = std::multimap<Address, Address>;

absl::StatusOr<Dependencies> ListDependencies(pg::Connection& connection);
// `start`, and all that it needs, however indirectly.
std::set<Address> Reach(const Dependencies& dependencies, std::set<Address> start);

// A table of any kind that is no extension's.
struct Relation {
  TableName name;
  bool is_partitioned = false;
  bool is_logged = true;
  std::vector<Oid> parents;
};

absl::StatusOr<std::map<Oid, Relation>> ListRelations(pg::Connection& connection);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_OBJECTS_H_
