// The table definitions that pgoutput has sent in Relation messages.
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
  // Returns the ID of `table`, which is registered first if no equal definition is.
  TableId Intern(Table table);
  // Returns the definition with this ID. The reference is valid as long as the registry is.
  const Table& Get(TableId id) const;

 private:
  mutable Mutex mutex_;
  std::deque<Table> tables_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint32_t, std::vector<TableId>> ids_by_oid_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_TABLE_REGISTRY_H_
