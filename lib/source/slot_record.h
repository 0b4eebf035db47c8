// A record on the source that pgbarge has read a slot. A replication needs one when no publication
// that pgbarge has made says so in its comment (publication_comment.h). With it, a target that has
// lost its own record cannot adopt the slot, and so miss what was read since. A consumer always has
// one, and keeps its state there.
//
// The record is an empty publication whose comment names the slot. Where none can be created, it is
// a physical slot that reserves no WAL.
#ifndef PGBARGE_LIB_SOURCE_SLOT_RECORD_H_
#define PGBARGE_LIB_SOURCE_SLOT_RECORD_H_

#include <string>

#include "absl/status/status.h"
#include "lib/pg/connection.h"

namespace pgbarge::source {

// Returns the name of the publication or physical slot that is the record for `slot`.
std::string SlotRecordName(const std::string& slot);

// Returns how the name starts of a physical slot that is the record of a consumer of `slot` in this
// database. The rest of the name is its state.
std::string ConsumerSlotPrefix(const pg::Connection& source, const std::string& slot);

// Creates the record of a replication, unless it exists or a publication's comment already names
// the slot.
absl::Status RecordSlotUse(pg::Connection& source, const std::string& slot);

// Creates a physical slot on a primary that reserves no WAL, and has the name of a slot on its
// standby. Capture and `drop` go by the primary's slots to tell which readers there are.
absl::Status RecordStandbySlot(pg::Connection& primary, const std::string& slot);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOT_RECORD_H_
