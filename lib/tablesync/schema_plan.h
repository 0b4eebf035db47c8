// Plans the DDL that creates what the target lacks of the source's schema, and the order to run it
// in. Does no I/O.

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

// The source's schema, from its catalog and from pg_dump.
struct SourceSchema {
  std::vector<catalog::Object> objects;
  catalog::Dependencies dependencies;
  std::vector<TocEntry> entries;
  LargeIndexes large_indexes;
  catalog::CodeInDdl code;
};

// What the target already has.
struct TargetSchema {
  int version = 0;
  std::set<std::string> objects;  // By name.
  std::set<std::string> tablespaces;
  // The roles that default privileges grant access to on new objects. Quoted, or PUBLIC.
  std::set<std::string> default_grantees;
  std::set<std::string> peers;  // The roles that have all the privileges of pgbarge's role.
};

// Which part of the schema to create.
struct SchemaRequest {
  std::set<Oid> tables;
  // Tables that are not replicated. Unless one of `tables` depends on them, neither they nor the
  // objects that depend on them are created.
  std::set<Oid> unselected;
  // Neither these extensions nor the objects that depend on them are created.
  std::set<catalog::Address> excluded_extensions;
  std::set<catalog::Address>
      hidden;  // These are not created either. They include all that depends on them.
  // Whether to create also the objects that `tables` do not depend on.
  bool whole = false;
  bool no_owner = false;
  bool no_acl = false;
};

struct SchemaPlan {
  // What one step depends on.
  struct Needs {
    std::vector<size_t> steps;
    bool has_existing_table = false;  // It would lock or scan a table that the target has already.
  };

  std::vector<state::Step> steps;     // In the order to run them in.
  std::vector<Needs> needs;           // For each step.
  std::vector<std::string> left_out;  // Objects that depend on an unselected table or extension.
  std::set<std::string> missing_tablespaces;
};

// Returns the tables in `request.unselected` that none of `request.tables` depends on.
std::set<Oid> UnneededTables(const catalog::Dependencies& dependencies,
                             const SchemaRequest& request);

// Plans the steps for `request`. An object that the target already has is left alone, and an
// existing table gets no indexes or triggers.
SchemaPlan PlanSchema(const SourceSchema& source, const TargetSchema& target,
                      const SchemaRequest& request);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_SCHEMA_PLAN_H_
