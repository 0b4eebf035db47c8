// The statements for one entry of an archive. Each function for SQL returns whole statements, or
// nothing.

#ifndef PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_
#define PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_

#include <set>
#include <string>

#include "lib/tablesync/dump_toc.h"

namespace pgbarge::tablesync {

// In words that a server of `target_version` knows, as far as those mean the same.
std::string CreateSql(const Entry& entry, int target_version, bool in_its_tablespace);

// Takes back what default privileges have given to `grantees`, as the archive's grants start from
// an object that has none but PostgreSQL's own.
std::string RevokeSql(const Entry& entry, std::set<std::string> grantees);

std::string OwnerSql(const Entry& entry);

// Whether it is a trigger or a rule that fires under the replica role, or when pgbarge connects.
bool FiresDuringReplication(const Entry& entry);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_ENTRY_SQL_H_
