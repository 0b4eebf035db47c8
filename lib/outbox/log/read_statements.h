// The SQL statements that read events from the log and from table `parked`, and their results.
#ifndef PGBARGE_LIB_OUTBOX_LOG_READ_STATEMENTS_H_
#define PGBARGE_LIB_OUTBOX_LOG_READ_STATEMENTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "lib/outbox/db/round_trip.h"
#include "lib/outbox/log/attempt.h"
#include "lib/outbox/log/cursor.h"

namespace pgbarge::outbox {

inline constexpr size_t kEventsPerRead = 1000;

// How a read finds its horizon: an xid below which no transaction can still fill a known gap in the
// event ids.
enum class Horizon {
  kNone,
  kAllTransactions,  // The snapshot's xmin. It is free, but any long transaction holds it back.
  kPublishers,       // The oldest publishing transaction, found in pg_locks.
};

// The result of one read of the log. Cursor::Advance() describes the fields.
struct Page {
  Rows rows;
  std::vector<EventRead> events_read;
  int64_t covered_end = kEndOfIds;
  int64_t horizon = 0;
  bool has_parked_key = false;
};

Statement HorizonStatement(Horizon horizon);

// `patterns` is the array that the subscription has stored for its topics.
Statement LogStatement(const Subscription& subscription, const std::string& patterns,
                       const IdSet& unread, Lanes lanes, size_t bytes);
Page PageOf(Rows result);
// Returns the events of `page` with these `ids`, which must be ascending.
std::vector<Attempt> AttemptsOf(const Page& page, const std::vector<int64_t>& ids);

// Reads the first parked events of each key that is due for a retry, except for the key queues
// named in `busy_queues`.
Statement ParkedStatement(const Subscription& subscription, Lanes lanes, size_t bytes,
                          const std::vector<std::string>& busy_queues);
std::vector<Attempt> ParkedOf(const Rows& rows);

// Reads an event from columns 0 to 4 of a row: id, at, key, headers as text, payload. Its
// topic is the last column.
Event EventOf(const Rows& rows, int row);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_READ_STATEMENTS_H_
