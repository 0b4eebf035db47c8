// Rewrites SQL that the source has printed, with every name qualified, for the target. No I/O.
#ifndef PGBARGE_LIB_MAPPING_TARGET_SQL_H_
#define PGBARGE_LIB_MAPPING_TARGET_SQL_H_

#include <string>

#include "absl/strings/string_view.h"
#include "lib/catalog/tables.h"
#include "lib/mapping/table_mapping.h"

namespace pgbarge::mapping {

// Returns `sql` with the target's names, and with the filled columns of shares at the start of each
// key. It leaves the bodies of routines and all other strings alone, except those that are cast to
// a type such as regclass. `table` is the source table that the text belongs to, if the text does
// not name it.
std::string TargetSql(const TableMapping& mapping, absl::string_view sql,
                      const catalog::TableName& table = {});

// Does the same for an identity from pg_identify_object(), whose type is `type`.
std::string TargetIdentity(const TableMapping& mapping, absl::string_view type,
                           absl::string_view identity);

// Returns the first qualified name in `sql`, or an empty one.
catalog::TableName FirstName(absl::string_view sql);

// Returns the first name in `code` that the target does not have, or "". It looks into strings too,
// and takes names in any letter case, as in the body of a routine.
std::string FindRenamedName(const TableMapping& mapping, absl::string_view code,
                            const std::string& own_schema);

}  // namespace pgbarge::mapping

#endif  // PGBARGE_LIB_MAPPING_TARGET_SQL_H_
