#include "lib/cdc/assemble/xid_status.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/source/slots.h"

namespace pgbarge::cdc {
namespace {

// The stream has 32-bit IDs. Each gets the epoch that puts it nearest to the source's newest ID.
constexpr const char* kXidStatusSql = R"(
    SELECT pg_xact_status(
        (newest + ((xid - newest + 2147483648) & 4294967295) - 2147483648)::text::xid8)
    FROM unnest($1::int8[]) WITH ORDINALITY asked (xid, position),
         (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 AS newest) snapshot
    ORDER BY position)";

}  // namespace

absl::StatusOr<std::vector<XidStatus>> QueryXidStatuses(pg::Connection& source,
                                                        const std::vector<uint32_t>& xids) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   Annotate(source.Query(kXidStatusSql, {pg::ArrayLiteral(xids)}),
                            "could not ask the source for the status of transactions"));
  std::vector<XidStatus> statuses;
  for (const pg::Row row : result.rows()) {
    if (row.IsNull(0)) {
      return Refusal(absl::StrFormat("cannot tell whether transaction %d was rolled back: the "
                                     "source no longer has its status",
                                     xids[statuses.size()]),
                     source::kStartOver);
    }
    const std::string status = row.Text(0);
    statuses.push_back(status == "aborted"     ? XidStatus::kAborted
                       : status == "committed" ? XidStatus::kCommitted
                                               : XidStatus::kInProgress);
  }
  return statuses;
}

}  // namespace pgbarge::cdc
