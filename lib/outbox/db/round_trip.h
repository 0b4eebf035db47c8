// Round trips on any libpq connection, in a form that a pooler in transaction mode passes.
#ifndef PGBARGE_LIB_OUTBOX_DB_ROUND_TRIP_H_
#define PGBARGE_LIB_OUTBOX_DB_ROUND_TRIP_H_

#include <libpq-fe.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "lib/pg/result.h"

namespace pgbarge::outbox {

struct Call {
  const char* sql;                      // One statement, in static storage.
  std::vector<std::string> parameters;  // In text format.
  std::function<void()> meanwhile;      // If set, it runs while the server works.
};

std::string IntervalParameter(absl::Duration duration);

// The rows of a result in binary format. NULL reads as 0, false and "".
class Rows {
 public:
  explicit Rows(pg::Result result) : result_(std::move(result)) {}

  int size() const { return result_.size(); }
  bool IsNull(int row, int column) const { return PQgetisnull(result_.get(), row, column) != 0; }
  absl::string_view Text(int row, int column) const;
  // Of any integer type that is not negative.
  int64_t Int(int row, int column) const;
  bool Bool(int row, int column) const { return Int(row, column) != 0; }
  absl::Time Time(int row, int column) const;

 private:
  pg::Result result_;
};

// When to give up waiting for the server.
struct Patience {
  absl::Duration silence = absl::InfiniteDuration();
  std::stop_token stop;
};

// Sends all `calls` at once, and returns the rows of each, or the first error. Outside a
// transaction block they form one transaction.
//
// While `prepare` is set they are named prepared statements. It is cleared, with a warning, once
// the server turns out to have lost one or to have it already; that error is Unavailable.
//
// If the connection is left in pipeline mode, it is broken.
absl::StatusOr<std::vector<Rows>> Exchange(PGconn* connection, absl::Span<const Call> calls,
                                           std::atomic<bool>& prepare, const Patience& patience);

// Whether `status` is that error.
bool IsPreparationLost(const absl::Status& status);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_ROUND_TRIP_H_
