// Becoming the one reader of a slot.
#ifndef PGBARGE_LIB_SOURCE_SLOT_LOCK_H_
#define PGBARGE_LIB_SOURCE_SLOT_LOCK_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/source/slots.h"

namespace pgbarge::source {

// Makes this the only process that works on the slot, for as long as the connection lasts.
// Unavailable if another one is at it. `holder` is this process's last session to try that, which
// may linger; it is updated. Leaves the session with a lock_timeout of a few seconds.
absl::Status LockSlot(pg::Connection& source, const std::string& slot, pg::SessionId& holder);

// After LockSlot(): the slot, if it exists, once nobody reads it. Unavailable if somebody goes on.
// With `is_ours`, ends the sessions that a predecessor has left on it.
absl::StatusOr<std::optional<Slot>> WaitForSlot(pg::Connection& source, const std::string& name,
                                                bool is_ours);

// Refuses a slot that cannot be one of pgbarge's in this database.
absl::Status CheckSlotKind(const std::string& name, const Slot& slot);
absl::Status CheckNotInvalidated(const std::string& name, const Slot& slot,
                                 absl::string_view start_over = kStartOver);

// A temporary slot lasts until the session ends or meets an error.
absl::Status CreateSlot(pg::Connection& source, const std::string& name, bool temporary = false);

// Confirms all up to `position`. Fails if the slot is being read, or is already beyond that.
absl::Status AdvanceSlot(pg::Connection& source, const std::string& slot, Lsn position);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOT_LOCK_H_
