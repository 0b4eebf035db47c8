// Builds the target's DDL for one entry of a pg_dump archive. Each function for SQL returns whole
// statements, or an empty string.

#ifndef PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_
#define PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_

#include <map>
#include <set>
#include <string>

#include "lib/catalog/tables.h"
#include "lib/tablesync/dump_toc.h"

namespace pgbarge::tablesync {

// Returns the SQL that creates `entry`. Newer syntax is rewritten for a server of `target_version`
// where it has an equivalent.
std::string CreateSql(const TocEntry& entry, int target_version, bool in_its_tablespace);

// Returns a REVOKE of what the target's default privileges give to `grantees` on the new object.
// The archive's grants assume that an object starts with only PostgreSQL's built-in privileges.
std::string RevokeSql(const TocEntry& entry, std::set<std::string> grantees);

// Returns the ALTER ... OWNER TO for `entry`.
std::string OwnerSql(const TocEntry& entry);

// Whether `entry` is a trigger or rule that is ENABLE REPLICA or ALWAYS, or a login event trigger.
// Both would fire in pgbarge's sessions.
bool FiresDuringReplication(const TocEntry& entry);

// Returns `sql`, which qualifies its names as pg_dump does, with new names for some tables.
using Renames = std::map<catalog::TableName, catalog::TableName>;
std::string WithRenamedTables(const std::string& sql, const Renames& renames);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_
