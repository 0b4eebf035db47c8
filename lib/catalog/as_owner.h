// Builds the SQL that runs statements with only the privileges of an object's owner. Does no I/O.
//
// A table's owner can attach code to it, such as a trigger or a check function, which must not run
// with pgbarge's privileges. SET ROLE is not enough, because that code could reset it. It cannot do
// so inside a SECURITY DEFINER function, so each statement runs in a temporary one that the owner
// owns. The session's role must be a member of the owner, and both need TEMPORARY on the database.
#ifndef PGBARGE_LIB_CATALOG_AS_OWNER_H_
#define PGBARGE_LIB_CATALOG_AS_OWNER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "lib/catalog/tables.h"

namespace pgbarge::catalog {

// Sets session_replication_role = replica for the rest of the transaction, if the role may. Run it
// before DDL on pgbarge's own objects, so that ordinary event triggers do not fire.
inline constexpr const char* kTryReplicaRoleSql = R"(DO $$ BEGIN
    SET LOCAL session_replication_role = replica; EXCEPTION WHEN insufficient_privilege THEN END $$;)";

// Tracks which owner a transaction is acting as, and builds the statements that switch. Each
// returned string is a single statement. Run them in order, and do not prepare them under a name.
class OwnerSwitch {
 public:
  // Switches to the owner of `table`, before Call(). FORCE ROW LEVEL SECURITY would hide rows from
  // the owner, so it is turned off until Leave(). That takes an exclusive lock on the table.
  std::vector<std::string> Enter(const Table& table);
  // Switches to `role`, for statements that touch no rows.
  std::vector<std::string> Enter(const std::string& role);

  // Returns a query that runs `statement` as the owner. In `statement`, $1 is the record that the
  // expression `input` gives. If `columns` holds column definitions, the query returns the
  // statement's rows. Otherwise it returns one empty row for each row that the statement affects.
  std::string Call(absl::string_view statement, absl::string_view columns = "",
                   absl::string_view input = "ROW()") const;

  // Switches back to the session's role, and must precede any other statement. It fires deferred
  // triggers as the owner. It fails if the owner's code has left a prepared statement or a
  // temporary object that the session might use.
  std::vector<std::string> Leave();

  const std::string& role() const { return role_; }  // Empty for the session's own.

 private:
  std::string role_;
  std::vector<std::string> unforced_;  // Quoted names of tables.
};

// Returns Enter(), Call() and Leave() for `statement` as one string, to run in one transaction.
std::string AsOwnerSql(const std::string& role, absl::string_view statement);
std::string AsOwnerSql(const Table& table, absl::string_view statement);

// Like AsOwnerSql(), for DDL that creates one object in `schema`. If `role` lacks CREATE there, it
// is granted for this statement only. The statement then fails if the owner's code has created
// another object too.
std::string CreateAsOwnerSql(const std::string& role, const std::string& schema,
                             absl::string_view statement);

// A privilege that a statement needs on a schema, table, function or database.
struct Privilege {
  enum class Kind { kSchemaUsage, kReferences, kExecute, kDatabaseCreate };

  Kind kind;
  std::string object;  // As in SQL. Empty for the database.
};

// Returns `sql`, for the time of which `role` is granted those of `privileges` that it lacks. An
// object that does not exist is passed over.
std::string LendingSql(const std::string& role, const std::vector<Privilege>& privileges,
                       const std::string& sql);

// Returns a hint that lists the grants that pgbarge needs to act as `role`.
std::string ActAsOwnerHint(const std::string& role);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_AS_OWNER_H_
