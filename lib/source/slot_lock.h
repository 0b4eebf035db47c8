// Locks, checks, creates and advances a replication slot, of which only one process may be the
// reader.
#ifndef PGBARGE_LIB_SOURCE_SLOT_LOCK_H_
#define PGBARGE_LIB_SOURCE_SLOT_LOCK_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/source/slots.h"

namespace pgbarge::source {

// Takes an advisory lock that makes this the only pgbarge process on the slot, for as long as the
// connection lasts. Returns Unavailable if another process has it. `holder` is the session of this
// process's previous call, which may linger: it is terminated, and set to this one. Leaves the
// session with a lock_timeout of a few seconds.
absl::Status LockSlot(pg::Connection& source, const std::string& slot, pg::SessionId& holder);

// Waits until the slot is inactive, and returns it if it exists. Returns Unavailable if it stays
// active. With `is_ours`, first terminates the sessions that an earlier pgbarge process has left on
// it. Call LockSlot() first.
absl::StatusOr<std::optional<Slot>> WaitForSlot(pg::Connection& source, const std::string& name,
                                                bool is_ours);

// Refuses a slot that cannot be one of pgbarge's in this database.
absl::Status CheckSlotKind(const std::string& name, const Slot& slot);
absl::Status CheckNotInvalidated(const std::string& name, const Slot& slot,
                                 absl::string_view start_over = kStartOver);

// Whether the server can have slots that its standbys synchronize. Being one changes nothing until
// the server is set up for that.
inline bool HasFailoverSlots(const pg::Connection& source) {
  return source.server_version() >= 170000 && !source.is_standby();
}

// Creates a pgoutput slot, as a failover slot where there are such. A temporary one lasts until the
// session ends or meets an error.
absl::Status CreateSlot(pg::Connection& source, const std::string& name, bool temporary = false);

// Makes an inactive slot a failover slot, where there are such.
absl::Status EnableFailover(pg::Connection& source, const std::string& name, const Slot& slot);

// Confirms all up to `position`. Fails if the slot is being read, or is already beyond that.
absl::Status AdvanceSlot(pg::Connection& source, const std::string& slot, Lsn position);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOT_LOCK_H_
