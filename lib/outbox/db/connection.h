#ifndef PGBARGE_LIB_OUTBOX_DB_CONNECTION_H_
#define PGBARGE_LIB_OUTBOX_DB_CONNECTION_H_

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/outbox/db/round_trip.h"
#include "lib/pg/dial.h"

namespace pgbarge::outbox {

// What the sessions of one publisher or dispatcher have in common.
struct Endpoint {
  Endpoint(std::string database, bool prepared_statements)
      : database(std::move(database)),
        prepare(std::make_shared<std::atomic<bool>>(prepared_statements)) {}

  std::string database;
  std::shared_ptr<std::atomic<bool>> prepare;
};

// A connection of the outbox's own, opened at first use and again after it is lost. It speaks
// UTF-8, and sets nothing else beyond a transaction. For one thread at a time.
class Session {
 public:
  explicit Session(Endpoint endpoint, Patience patience = {})
      : endpoint_(std::move(endpoint)), patience_(std::move(patience)) {}

  // Outside a transaction, it first replaces a connection that the server has closed.
  absl::StatusOr<PGconn*> Connect();
  // Whether that would keep the present connection.
  bool IsConnected();
  // The present one, or null.
  PGconn* connection() const { return connection_.get(); }
  void Close() { connection_.reset(); }
  // Ends any transaction, if need be by closing the connection.
  void RollBack();

  // Exchange(). An error ends the transaction. Calls that begin one are repeated if prepared
  // statements turn out not to work.
  absl::StatusOr<std::vector<Rows>> Run(absl::Span<const Call> calls);

  // Runs `calls` as one READ COMMITTED transaction in one round trip, under planner settings that
  // keep a plan good however its tables grow.
  absl::StatusOr<std::vector<Rows>> Transact(std::vector<Call> calls);
  absl::StatusOr<Rows> Transact(Call call);

 private:
  absl::StatusOr<std::vector<Rows>> Try(PGconn* connection, absl::Span<const Call> calls);

  Endpoint endpoint_;
  Patience patience_;
  pg::Handle connection_;
};

// How long a dispatcher waits for a server that says nothing.
inline absl::Duration SilenceLimit(absl::Duration lease) {
  return std::max(lease, absl::Seconds(10));
}

// The first calls of Session::Transact().
std::vector<Call> Preamble();

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_CONNECTION_H_
