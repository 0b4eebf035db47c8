// Table pgbarge.objects: the description that capture last gave of each of the source's objects.
// Apply compares a record with it, to change only what the source has changed.
#ifndef PGBARGE_LIB_STATE_OBJECTS_H_
#define PGBARGE_LIB_STATE_OBJECTS_H_

#include <compare>
#include <set>
#include <string>
#include <vector>

#include "lib/pg/connection.h"

namespace pgbarge::state {

// An object's address on the source, as in pg_depend.
struct ObjectAddress {
  auto operator<=>(const ObjectAddress&) const = default;

  Oid catalog = 0;
  Oid oid = 0;
  int sub = 0;
};

struct StoredObject {
  ObjectAddress address;
  std::string name;         // Its type and identity, as in "index public.orders_day".
  std::string description;  // JSON, as in catalog/descriptions.h.
  // A foreign key that is to be created or validated once its tables have their rows.
  bool is_owed = false;
};

// Returns the objects that have one of `addresses` or one of `names`.
absl::StatusOr<std::vector<StoredObject>> FindObjects(pg::Connection& target,
                                                      const std::string& slot,
                                                      const std::vector<ObjectAddress>& addresses,
                                                      const std::vector<std::string>& names);
absl::StatusOr<std::vector<StoredObject>> ListOwedObjects(pg::Connection& target,
                                                          const std::string& slot);

// Whether an object is owed, or a step has yet to run before the cutover.
absl::StatusOr<bool> HasStepsOrOwedObjects(pg::Connection& target, const std::string& slot);

absl::Status SaveObjects(pg::Connection& target, const std::string& slot,
                         const std::vector<StoredObject>& objects);

// A relation takes its columns with it.
absl::Status DeleteObjects(pg::Connection& target, const std::string& slot,
                           const std::vector<ObjectAddress>& addresses);
absl::Status DeleteAllObjects(pg::Connection& target, const std::string& slot);

// Marks the source's `tables` and their parts as not carried.
absl::Status LeaveOutTables(pg::Connection& target, const std::string& slot,
                            const std::set<Oid>& tables);

// Whether another replication may still need the object `name`: it has stored one of that name, or
// it feeds the target's `table` and stores none.
absl::StatusOr<bool> IsNeededByOthers(pg::Connection& target, const std::string& slot,
                                      const std::string& name, Oid table);

// Turns the foreign keys that the initial copy has yet to add into owed objects. The statements
// that it has planned for them would not follow a schema change.
absl::Status OweForeignKeySteps(pg::Connection& target, const std::string& slot);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_OBJECTS_H_
