// Which statements give the target what it lacks of the schema, and when each runs. No I/O.

#ifndef PGBARGE_LIB_TABLESYNC_SCHEMA_PLAN_H_
#define PGBARGE_LIB_TABLESYNC_SCHEMA_PLAN_H_

#include <set>
#include <string>
#include <vector>

#include "lib/catalog/objects.h"
#include "lib/catalog/owner_code.h"
#include "lib/state/steps.h"
#include "lib/tablesync/dump_toc.h"
#include "lib/tablesync/large_indexes.h"

namespace pgbarge::tablesync {

struct SourceSchema {
  std::vector<catalog::Object> objects;
  catalog::Dependencies dependencies;
  std::vector<Entry> entries;
  LargeIndexes large_indexes;
  catalog::CodeInDdl code;
};

struct TargetSchema {
  int version = 0;
  std::set<std::string> objects;  // By name.
  std::set<std::string> tablespaces;
  // The roles, quoted, or PUBLIC, to which default privileges open what is created.
  std::set<std::string> default_grantees;
  std::set<std::string> peers;  // The roles that have all of our role's rights.
};

struct SchemaRequest {
  std::set<Oid> tables;
  // Neither these nor what needs them is created, unless one of `tables` needs it.
  std::set<Oid> unselected;
  // Also all objects that `tables` do not need.
  bool whole = false;
  bool no_owner = false;
  bool no_acl = false;
};

struct SchemaPlan {
  std::vector<state::Step> steps;     // In the order to run them in.
  std::vector<std::string> left_out;  // What needs an unselected table, by name.
  std::set<std::string> missing_tablespaces;
};

// Those of the request's unselected tables that are not needed after all.
std::set<Oid> UnneededTables(const catalog::Dependencies& dependencies,
                             const SchemaRequest& request);

// What the target has already stays as it is. So does a table, with its indexes and triggers.
SchemaPlan PlanSchema(const SourceSchema& source, const TargetSchema& target,
                      const SchemaRequest& request);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_SCHEMA_PLAN_H_
