// Messages as a statement.
#ifndef PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_
#define PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/outbox/db/round_trip.h"
#include "lib/outbox/publisher.h"

namespace pgbarge::outbox {

// InvalidArgument for what can be refused without sending it. `messages` is not empty.
absl::StatusOr<Call> PublishingCall(absl::Span<const Message> messages);

// The ids from that call's outcome, or the error as publisher.h states it.
absl::StatusOr<std::vector<int64_t>> PublishedIds(const absl::StatusOr<std::vector<Rows>>& outcome);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_
