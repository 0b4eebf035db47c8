// Reads and alters the target's schema, within the caller's transaction.
#ifndef PGBARGE_LIB_DDL_TARGET_SCHEMA_H_
#define PGBARGE_LIB_DDL_TARGET_SCHEMA_H_

#include <map>
#include <string>
#include <vector>

#include "lib/ddl/statements.h"
#include "lib/pg/connection.h"

namespace pgbarge::ddl {

// The rights with which the statements for one object run.
struct Rights {
  std::string owner;
  // The owner runs even the statements that evaluate no code, and is lent no privilege.
  bool is_strict = false;
};

// An object that goes with another when that is dropped with CASCADE.
struct Dependent {
  state::ObjectAddress address;
  std::string name;
  bool is_separate = false;  // It is no part of anything that is dropped, so only CASCADE takes it.
};

class TargetSchema {
 public:
  explicit TargetSchema(pg::Connection& target) : target_(target) {}

  // Begin() prepares the session for the calls below, and End() restores it, as a rollback does.
  // With `keeps_search_path`, functions that a statement calls can use the role's search path.
  absl::Status Begin(absl::string_view lock_timeout, bool keeps_search_path);
  absl::Status End();

  // Describes the objects that have the names in `descriptions`. A missing one is null.
  absl::StatusOr<std::vector<Json>> Find(const std::vector<const Json*>& descriptions);
  absl::StatusOr<Json> Find(const Json& description);

  // Describes the objects at the target's `addresses`. A missing one is null.
  absl::StatusOr<std::vector<Json>> Describe(const std::vector<state::ObjectAddress>& addresses);

  // Returns the object at `address`, and all that depends on it. With `with_columns`, the columns
  // of each relation count too.
  absl::StatusOr<std::vector<Dependent>> ListDependents(const state::ObjectAddress& address,
                                                        bool with_columns);

  // Runs a statement for `object`. `settings` has SET LOCAL statements to go before it.
  absl::Status Run(const Statement& statement, const Json& object, const Rights& rights,
                   const std::string& settings = "");

  // Whether `role` has all the rights of this session, so that its code may run with them.
  absl::StatusOr<bool> IsPeer(const std::string& role);

  // The number of statements that have run. A description is current until it grows.
  uint64_t statements() const { return statements_; }

  pg::Connection& connection() { return target_; }

 private:
  absl::StatusOr<std::vector<Json>> RunDescriptions(std::vector<pg::Request> requests);

  pg::Connection& target_;
  std::string restore_sql_;
  std::string restore_styles_sql_;
  bool keeps_search_path_ = false;
  std::map<std::string, bool> peers_;
  uint64_t statements_ = 0;
};

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_TARGET_SCHEMA_H_
