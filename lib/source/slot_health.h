// Checks of what could take the slot away: a promotion, and the limit on its WAL.
#ifndef PGBARGE_LIB_SOURCE_SLOT_HEALTH_H_
#define PGBARGE_LIB_SOURCE_SLOT_HEALTH_H_

#include <optional>
#include <string>

#include "lib/source/findings.h"
#include "lib/source/slots.h"

namespace pgbarge::source {

// Returns whether replication could go on after a standby is promoted, or nothing if `server`
// neither is nor has one. Adds a finding that says so. The slot need not exist yet.
absl::StatusOr<std::optional<bool>> CheckFailover(pg::Connection& server, const std::string& slot,
                                                  Findings& findings);

// Warns if the slot has used up three quarters of max_slot_wal_keep_size.
void CheckSafeWalSize(const std::string& slot, const SlotLsns& lsns, Findings& findings);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOT_HEALTH_H_
