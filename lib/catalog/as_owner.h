// The SQL that runs statements with the rights of an object's owner, and no more. Pure: no I/O.
//
// SET ROLE would not do, as the owner's code could reset it. It cannot inside a SECURITY DEFINER
// function, so each statement runs in a temporary one that belongs to the owner. The session's role
// must be a member of the owner, and both need TEMPORARY on the database.
#ifndef PGBARGE_LIB_CATALOG_AS_OWNER_H_
#define PGBARGE_LIB_CATALOG_AS_OWNER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "lib/catalog/tables.h"

namespace pgbarge::catalog {

// Goes before DDL that is pgbarge's own business, so that ordinary event triggers do not fire for
// the rest of the transaction. It does nothing if the role may not set session_replication_role.
inline constexpr const char* kTryReplicaRoleSql = R"(DO $$ BEGIN
    SET LOCAL session_replication_role = replica; EXCEPTION WHEN insufficient_privilege THEN END $$;)";

// Takes a transaction from the session's own rights to those of owners, and back. Each function
// returns single statements, which must be run in order, and not prepared under a name.
class OwnerSwitch {
 public:
  // Before Call() for a table. FORCE ROW LEVEL SECURITY would hide rows from its owner, so it is
  // lifted until Leave(), which locks the table exclusively.
  std::vector<std::string> Enter(const Table& table);
  // The same for statements that touch no rows.
  std::vector<std::string> Enter(const std::string& role);

  // A query that runs `statement`, in which $1 is the record that the expression `input` gives. It
  // has the statement's rows, whose column definitions are `columns`; or without those, an empty
  // row for each that the statement affects.
  std::string Call(absl::string_view statement, absl::string_view columns = "",
                   absl::string_view input = "ROW()") const;

  // Before the session runs anything else. It fires the deferred triggers as the owner, and fails
  // if the owner's code has left anything behind that the session could come to run.
  std::vector<std::string> Leave();

  const std::string& role() const { return role_; }  // Empty for the session's own.

 private:
  std::string role_;
  std::vector<std::string> unforced_;  // Quoted names of tables.
};

// Several statements with semicolons, for one transaction: all three of the above for `statement`.
std::string AsOwnerSql(const std::string& role, absl::string_view statement);
std::string AsOwnerSql(const Table& table, absl::string_view statement);

// Likewise for DDL that creates one object in `schema`. An owner who may not do that gets the
// privilege for this statement, which fails if the owner's code has used it too.
std::string CreateAsOwnerSql(const std::string& role, const std::string& schema,
                             absl::string_view statement);

// What it takes to act as `role`, for a hint.
std::string ActAsOwnerHint(const std::string& role);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_AS_OWNER_H_
