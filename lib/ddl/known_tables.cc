#include "lib/ddl/known_tables.h"

#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"

namespace pgbarge::ddl {

std::optional<state::TableRecord> KnownTables::Remember(Oid table) {
  const state::TableRecord* known = Find(table);
  std::optional<state::TableRecord> record =
      known == nullptr ? std::nullopt : std::optional(*known);
  former_.try_emplace(table, record);
  unsaved_.insert(table);
  return record;
}

void KnownTables::Update(Oid table, absl::FunctionRef<void(state::TableRecord&)> change) {
  state::TableRecord record = Remember(table).value_or(state::TableRecord());
  change(record);
  filter_.Set(table, record);
}

void KnownTables::Erase(Oid table) {
  if (Find(table) == nullptr) return;
  Remember(table);
  filter_.Set(table, std::nullopt);
}

absl::Status KnownTables::Save(pg::Connection& target) {
  state::Tables changed;
  std::vector<Oid> erased;
  for (const Oid oid : std::exchange(unsaved_, {})) {
    if (const state::TableRecord* known = Find(oid)) {
      changed[oid] = *known;
    } else {
      erased.push_back(oid);
    }
  }
  if (!erased.empty()) {
    RETURN_IF_ERROR(state::DeleteTables(target, slot_, erased));
  }
  if (changed.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto signatures,
                   catalog::ReadSignatures(target, Collect(changed, [](const auto& entry) {
                                             return entry.second.target_oid;
                                           })));
  for (auto& [oid, table] : changed) {
    table.target_storage = signatures[table.target_oid];
    filter_.Set(oid, table);
  }
  return state::SaveTables(target, slot_, changed);
}

void KnownTables::RolledBack() {
  for (const auto& [oid, record] : std::exchange(former_, {})) filter_.Set(oid, record);
  unsaved_.clear();
}

}  // namespace pgbarge::ddl
