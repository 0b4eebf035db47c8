// The statements that fetch events, and what they return.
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

// How to find an xid below which no transaction can fill a hole that is already known.
enum class Horizon {
  kNone,
  kAllTransactions,  // Costs nothing, but any long transaction holds it back.
  kPublishers,       // Reads the server's locks.
};

// One read of the log, in the terms of Cursor::Advance().
struct Page {
  Rows rows;
  std::vector<Sighting> sightings;
  int64_t covered_end = kEndOfIds;
  int64_t horizon = 0;
  bool has_parked_key = false;
};

Call HorizonCall(Horizon horizon);

Call LogCall(const Subscription& subscription, const IdSet& unread, Lanes lanes, size_t bytes);
Page PageOf(Rows result);
// Its events with these `ids`, which are in order.
std::vector<Delivery> DeliveriesOf(const Page& page, const std::vector<int64_t>& ids,
                                   const Subscription& subscription);

// The first events of each strand that is due, but for `busy_strands`.
Call ParkedCall(const Subscription& subscription, Lanes lanes, size_t bytes,
                const std::vector<std::string>& busy_strands);
std::vector<Delivery> ParkedOf(const Rows& rows, const Subscription& subscription);

// From columns 0 to 4: id, at, key, headers as text, payload.
Event EventOf(const Rows& rows, int row, const std::string& topic);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_READ_STATEMENTS_H_
