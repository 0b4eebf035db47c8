// The replicated tables, as records change them within one target transaction.
#ifndef PGBARGE_LIB_DDL_KNOWN_TABLES_H_
#define PGBARGE_LIB_DDL_KNOWN_TABLES_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "lib/apply/plan/sync_filter.h"
#include "lib/pg/connection.h"

namespace pgbarge::ddl {

// Keeps the apply filter and table pgbarge.tables in step, and can undo its changes to the filter.
class KnownTables {
 public:
  KnownTables(apply::SyncFilter& filter, std::string slot)
      : filter_(filter), slot_(std::move(slot)) {}

  const state::Tables& all() const { return filter_.tables(); }
  const state::TableRecord* Find(Oid table) const { return filter_.Find(table); }

  // Calls `change` on a table's record, which is new if there is none.
  void Update(Oid table, absl::FunctionRef<void(state::TableRecord&)> change);
  void Erase(Oid table);

  // Writes the records that have changed since the last call, with the signatures that their tables
  // have on the target now.
  absl::Status Save(pg::Connection& target);

  void Committed() { former_.clear(); }
  void RolledBack();

 private:
  std::optional<state::TableRecord> Remember(Oid table);

  apply::SyncFilter& filter_;
  std::string slot_;
  std::map<Oid, std::optional<state::TableRecord>> former_;
  std::set<Oid> unsaved_;
};

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_KNOWN_TABLES_H_
