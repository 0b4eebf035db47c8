// Looks up in the source's commit log whether transactions committed or were rolled back.
#ifndef PGBARGE_LIB_CDC_ASSEMBLE_XID_STATUS_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_XID_STATUS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

enum class XidStatus { kInProgress, kCommitted, kAborted };

// Returns pg_xact_status() of each of `xids`, in the same order. They may be subtransactions.
absl::StatusOr<std::vector<XidStatus>> QueryXidStatuses(pg::Connection& source,
                                                        const std::vector<uint32_t>& xids);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_XID_STATUS_H_
