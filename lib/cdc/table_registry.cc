#include "lib/cdc/table_registry.h"

namespace pgbarge::cdc {

TableId TableRegistry::Intern(const proto::Relation& relation) {
  Table table = {.oid = relation.oid,
                 .schema = relation.schema.empty() ? "pg_catalog" : std::string(relation.schema),
                 .name = std::string(relation.name),
                 .identity = relation.identity};
  for (const proto::Relation::Column& column : relation.columns) {
    table.columns.push_back({.name = std::string(column.name),
                             .type_oid = column.type_oid,
                             .type_modifier = column.type_modifier,
                             .is_key = column.is_key});
  }
  const std::scoped_lock lock(mutex_);
  std::vector<TableId>& ids = ids_by_oid_[table.oid];
  for (const TableId id : ids) {
    if (tables_[id] == table) return id;
  }
  ids.push_back(static_cast<TableId>(tables_.size()));
  tables_.push_back(std::move(table));
  return ids.back();
}

const Table& TableRegistry::Get(TableId id) const {
  const std::scoped_lock lock(mutex_);
  return tables_.at(id);
}

}  // namespace pgbarge::cdc
