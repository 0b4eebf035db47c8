#include "lib/cdc/assemble/table_registry.h"

namespace pgbarge::cdc {

TableId TableRegistry::Intern(Table table) {
  const MutexLock lock(mutex_);
  std::vector<TableId>& ids = ids_by_oid_[table.oid];
  for (const TableId id : ids) {
    if (tables_[id] == table) return id;
  }
  ids.push_back(static_cast<TableId>(tables_.size()));
  tables_.push_back(std::move(table));
  return ids.back();
}

const Table& TableRegistry::Get(TableId id) const {
  const MutexLock lock(mutex_);
  return tables_.at(id);
}

}  // namespace pgbarge::cdc
