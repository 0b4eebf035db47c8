// As statements.h, for tables with their columns, constraints and indexes.
#ifndef PGBARGE_LIB_DDL_TABLE_STATEMENTS_H_
#define PGBARGE_LIB_DDL_TABLE_STATEMENTS_H_

#include <string>
#include <vector>

#include "lib/ddl/statements.h"

namespace pgbarge::ddl {

// Creates a table with `columns`, but no defaults, and a partition as a table of its own.
Statements CreateTable(const Json& want, const std::vector<const Json*>& columns);

// Adds a column, in which the rows that are there get `value`, or NULL if that is null.
Statements AddColumn(const Json& want, const Json& value);

// Returns the clauses of ALTER TABLE that give a column its type, or "". With `has_rows`, a plain
// cast converts the values.
std::string ColumnTypeClauses(const Json& have, const Json& want, bool has_rows);

// Sets a column's default, expression, NOT NULL and storage.
Statements SetColumn(const Json& have, const Json& want);

// `sequence` is that of a new identity, or null if a parent table has it.
Statements SetIdentity(const Json& have, const Json& want, const Json& sequence);

// With `has_index`, the table has an index of the constraint's name for it to take over.
Statements AddConstraint(const Json& want, bool has_index);
Statements SetConstraint(const Json& have, const Json& want);

// These detach a table from the parents that it is not to have, and attach a table or an index.
Statements Detach(const Json& have, const Json& want);
Statements Attach(const Json& have, const Json& want);

// Sets persistence, access method, tablespace, row security, clustering and replica identity.
Statements SetRelation(const Json& have, const Json& want);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_TABLE_STATEMENTS_H_
