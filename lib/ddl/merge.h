// Decides what an object is to become on the target, from what the source has changed. No I/O.
#ifndef PGBARGE_LIB_DDL_MERGE_H_
#define PGBARGE_LIB_DDL_MERGE_H_

#include <string>
#include <vector>

#include "lib/ddl/description.h"
#include "lib/mapping/table_mapping.h"

namespace pgbarge::ddl {

// What of the source's schema the target is to have.
struct Policy {
  bool is_same_version() const { return source_version / 10000 == target_version / 10000; }

  int source_version = 0;
  int target_version = 0;
  bool no_owner = false;
  bool no_acl = false;
  mapping::TableMapping mapping;
};

// Returns a description from the source as the target would give it for the same object.
Json AdaptToTarget(Json description, const Policy& policy);

// A property that the source has changed, and that has a third value on the target.
struct Conflict {
  Json::json_pointer property;
  Json before;
  Json after;
  Json on_target;
};

struct Merged {
  Json wanted;
  std::vector<Conflict> conflicts;  // In `wanted`, these keep the target's value.
};

// Returns `on_target` with each property that differs between `before` and `after` as it is in
// `after`. The target's other differences from the source survive.
Merged Merge(const Json& before, const Json& after, const Json& on_target, const Policy& policy);

// Whether two values are equal, or are SQL texts that differ only as much as a server's rendering
// of one expression can: in parentheses, casts and qualifiers.
bool AreAlike(const Json& a, const Json& b);

// Returns the properties in which `on_target` is not as `wanted`. It leaves out SQL texts, which a
// server may print otherwise than it was given them.
std::vector<std::string> FindDifferences(const Json& wanted, const Json& on_target,
                                         const Policy& policy);

// Whether every change of the source to an object has been carried, by its `stored` description and
// the one that the source gives `now`.
bool IsUpToDate(const Json& stored, const Json& now);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_MERGE_H_
