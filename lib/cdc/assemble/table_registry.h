#ifndef PGBARGE_LIB_CDC_ASSEMBLE_TABLE_REGISTRY_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_TABLE_REGISTRY_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/base/mutex.h"
#include "lib/cdc/change.h"

namespace pgbarge::cdc {

using TableId = uint32_t;

// Numbers each distinct table definition of a stream. A spooled change names the definition that it
// was sent under, so it can be read at any time and in any order. Safe on any thread.
class TableRegistry {
 public:
  TableId Intern(Table table);
  // The reference lasts as long as the registry.
  const Table& Get(TableId id) const;

 private:
  mutable Mutex mutex_;
  std::deque<Table> tables_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint32_t, std::vector<TableId>> ids_by_oid_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_TABLE_REGISTRY_H_
