// Builds the statements that turn an object, as the target describes it, into the one that is
// wanted. No I/O.
//
// Each function does one part of that, and returns nothing if that part is right already. `have` is
// null if the target lacks the object. Describe the object anew between two functions: one
// statement often changes several objects.
#ifndef PGBARGE_LIB_DDL_STATEMENTS_H_
#define PGBARGE_LIB_DDL_STATEMENTS_H_

#include <string>
#include <vector>

#include "lib/ddl/description.h"

namespace pgbarge::ddl {

struct Statement {
  enum class Kind {
    kPlain,     // It evaluates nothing that a user has written.
    kRunsCode,  // It may, and so runs as the object's owner. Merely loading a partition key can.
    kCreates,   // As kRunsCode, and it needs CREATE on the object's schema.
  };

  std::string sql;
  Kind kind = Kind::kPlain;
  std::string parent;  // The relation that it attaches the object to, or detaches it from.
};

using Statements = std::vector<Statement>;

// Pieces of statements.
std::string TypeWithCollation(const Json& description);
std::string SequenceLimits(const Json& sequence);
std::string AlterParentSql(const Json& part, bool only = false);

// Any kind of object.
Statements SetName(const Json& have, const Json& want);  // And its schema.
Statements SetOwner(const Json& have, const Json& want);
Statements SetOptions(const Json& have, const Json& want);
Statements SetComment(const Json& have, const Json& want);
Statements SetPrivileges(const Json& have, const Json& want);

// With `only`, a column or constraint stays in the tables that inherit it.
std::string DropSql(const Json& have, bool only);

// Creates or replaces a schema, type, domain, routine, view, index, trigger, rule, policy or
// statistics object, or a sequence that is not a column's identity.
Statements Define(const Json& have, const Json& want);

Statements SetLabels(const Json& have, const Json& want);
Statements SetDomain(const Json& have, const Json& want);
Statements SetSequence(const Json& have, const Json& want);
Statements SetDefaultPrivileges(const Json& have, const Json& want);

// Whether a trigger or rule fires under session_replication_role = replica.
bool FiresOnReplica(const Json& description);
Statements SetEnabled(const Json& have, const Json& want);

// The server prints `a IN ('x')` on a varchar with an array that is cast to text[], and reads that
// back with the cast moved to each element. Returns `sql` so that it is read as the source has it.
std::string KeepArrayCasts(const std::string& sql);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_STATEMENTS_H_
