// A record on the source that a replication has read a slot, for when no publication that pgbarge
// has made says so (stamp.h). With it, a target that has lost its own record cannot adopt the slot,
// and so miss what was read since.
//
// The mark is an empty publication with a stamp. Where none can be created, it is a physical slot,
// which reserves no WAL.
#ifndef PGBARGE_LIB_SOURCE_SLOT_RECORD_H_
#define PGBARGE_LIB_SOURCE_SLOT_RECORD_H_

#include <string>

#include "absl/status/status.h"
#include "lib/pg/connection.h"

namespace pgbarge::source {

// Of that publication, or that slot.
std::string SlotRecordName(const std::string& slot);

// Does nothing if the slot has a stamp or a mark.
absl::Status RecordSlotUse(pg::Connection& source, const std::string& slot);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOT_RECORD_H_
