// Runs several statements in one network round trip, using libpq's pipeline mode. It works on any
// libpq connection, also through a pooler in transaction mode.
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

// An SQL statement with its parameters.
struct Statement {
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
  int width() const { return PQnfields(result_.get()); }
  bool IsNull(int row, int column) const { return PQgetisnull(result_.get(), row, column) != 0; }
  absl::string_view Text(int row, int column) const;
  // Reads a value of any integer type. The value must not be negative.
  int64_t Int(int row, int column) const;
  bool Bool(int row, int column) const { return Int(row, column) != 0; }
  absl::Time Time(int row, int column) const;

 private:
  pg::Result result_;
};

// When to give up waiting for the server.
struct WaitLimit {
  absl::Duration silence = absl::InfiniteDuration();
  std::stop_token stop;
};

// Sends all `statements` at once, and returns the rows of each, or the first error. Outside a
// transaction block they form one transaction.
//
// While `prepare` is true, they run as named prepared statements. If the server turns out to have
// lost one, or to have it already, this clears `prepare`, logs a warning and returns Unavailable.
//
// If the connection is left in pipeline mode, it is broken.
absl::StatusOr<std::vector<Rows>> RunInOneRoundTrip(PGconn* connection,
                                                    absl::Span<const Statement> statements,
                                                    std::atomic<bool>& prepare,
                                                    const WaitLimit& limit);

// Whether `status` says that a prepared statement is missing or exists already, as happens behind a
// pooler.
bool IsPreparationLost(const absl::Status& status);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_ROUND_TRIP_H_
