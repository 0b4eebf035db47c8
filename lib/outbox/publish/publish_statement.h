// Builds the SQL statement that publishes messages, and reads its result.
#ifndef PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_
#define PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/outbox/db/round_trip.h"
#include "lib/outbox/publisher.h"

namespace pgbarge::outbox {

// Returns the statement that publishes `messages`, which must not be empty. Returns InvalidArgument
// for a message that is known to be invalid without asking the server.
absl::StatusOr<Statement> PublishStatement(absl::Span<const Message> messages);

// Returns the event ids from the result of a PublishStatement(), or one of the errors that
// publisher.h lists.
absl::StatusOr<std::vector<int64_t>> PublishedIds(const absl::StatusOr<std::vector<Rows>>& outcome);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_PUBLISH_PUBLISH_STATEMENT_H_
