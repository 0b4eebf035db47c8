// Lists all objects in a database, and the dependencies between them.

#ifndef PGBARGE_LIB_CATALOG_OBJECTS_H_
#define PGBARGE_LIB_CATALOG_OBJECTS_H_

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/descriptions.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// An object's address as in pg_depend: the OID of a system catalog, and of a row in it.
using Address = std::pair<Oid, Oid>;

inline Address TableAddress(Oid table) { return {kPgClass, table}; }

struct Object {
  // A name that is the same in every database that has the object, as in "index public.orders_day".
  std::string Name() const { return kind + " " + identity; }

  Address address;  // Zeros for a column, an owner, privileges and a user mapping.
  std::string kind;
  std::string identity;
  Oid table = 0;                // The relation that it is, or belongs to.
  std::string digest;           // A hash of its definition. It is stored, so must not change.
  std::string portable_digest;  // A looser hash, to compare across major versions.
  std::string definition;       // What `digest` is the hash of, if that was asked for.
};

// Lists the objects that users have created. Leaves out pgbarge's own, publications, and objects
// that are part of an extension or of another object. Call it outside a transaction.
absl::StatusOr<std::vector<Object>> ListObjects(pg::Connection& connection,
                                                bool with_definitions = false);

// Maps each object to the objects that it depends on.
using Dependencies = std::multimap<Address, Address>;

absl::StatusOr<Dependencies> ListDependencies(pg::Connection& connection);
// Returns `start` and everything that it depends on, directly or not.
std::set<Address> Reach(const Dependencies& dependencies, std::set<Address> start);

// An ordinary or partitioned table that is not temporary and not part of an extension.
struct Relation {
  TableName name;
  bool is_partitioned = false;
  bool is_logged = true;
  std::vector<Oid> parents;
};

absl::StatusOr<std::map<Oid, Relation>> ListRelations(pg::Connection& connection);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_OBJECTS_H_
