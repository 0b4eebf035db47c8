// Compares the schemas of the source and the target with each other, and with what the target has
// recorded of them. pgoutput sends no DDL, so this is how DDL is found. The baseline is the digest
// of each source object that the target recorded when it was copied. No I/O.
#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// What one server's catalog holds.
struct Schema {
  int major_version = 0;
  std::map<std::string, catalog::Object> objects;  // By Object::Name().
  std::map<Oid, std::string> signatures;  // Of the replicated tables (catalog/table_signature.h).
};

struct SchemaChange {
  enum class Kind {
    // The source has done this to the object since the baseline, and the target has not followed.
    kAdded,
    kAltered,
    kDropped,
    kNeverAlike,  // The target has lacked the object, or differed in it, from the start.
    // DDL on either end may have left a table's rows different, by rewriting or renaming it, or by
    // filling a column. Only a comparison of the rows can tell whether it has.
    kRewritten,
  };

  Kind kind = Kind::kAdded;
  std::string name;  // As in "index public.orders_day". For kRewritten, "public.orders" in quotes.
  std::string identity;  // As in "public.orders_day".
  Oid table = 0;         // The source's OID, for kRewritten.
};

struct TableSets {
  std::set<Oid> ignored;  // Tables whose definitions do not matter, or that have their own finding.
  std::set<Oid>
      // Plain tables that the publication lists by name, and that so cannot leave it unnoticed.
      listed;
};

// Lists the changes. A relation that is new or gone counts once, without its columns and indexes.
std::vector<SchemaChange> CompareSchemas(const Preflight& preflight, const TableSets& tables,
                                         const Schema& source, const Schema& target);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_
