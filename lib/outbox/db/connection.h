// The outbox's own connections to the database, which reconnect on demand.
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

// The settings that all connections of one publisher or dispatcher share.
struct Endpoint {
  Endpoint(std::string database, bool prepared_statements)
      : database(std::move(database)),
        prepare(std::make_shared<std::atomic<bool>>(prepared_statements)) {}

  std::string database;
  std::shared_ptr<std::atomic<bool>> prepare;
};

// A connection of the outbox's own, opened at first use and again after it is lost. It speaks
// UTF-8, and sets nothing else beyond a transaction. For one thread at a time.
class Connection {
 public:
  explicit Connection(Endpoint endpoint, WaitLimit limit = {})
      : endpoint_(std::move(endpoint)), limit_(std::move(limit)) {}

  // Returns the libpq connection, and opens it if need be. Outside a transaction, it replaces a
  // connection that the server has closed.
  absl::StatusOr<PGconn*> Connect();
  // Whether the current connection is still open, so that Connect() would keep it.
  bool IsConnected();
  // The current libpq connection, or null.
  PGconn* handle() const { return handle_.get(); }
  void Close() { handle_.reset(); }
  // Ends any transaction, if need be by closing the connection.
  void RollBack();

  // Runs `statements` in one round trip. An error ends the transaction. If they begin a transaction
  // and prepared statements turn out not to work, they are sent again unprepared.
  absl::StatusOr<std::vector<Rows>> Run(absl::Span<const Statement> statements);

  // Runs `statements` as one READ COMMITTED transaction in one round trip, under planner settings
  // that keep a cached plan good however its tables grow.
  absl::StatusOr<std::vector<Rows>> Transact(std::vector<Statement> statements);
  absl::StatusOr<Rows> Transact(Statement statement);

 private:
  absl::StatusOr<std::vector<Rows>> Try(absl::Span<const Statement> statements);

  Endpoint endpoint_;
  WaitLimit limit_;
  pg::Handle handle_;
};

// How long a dispatcher waits for a server that sends nothing.
inline absl::Duration SilenceLimit(absl::Duration lease) {
  return std::max(lease, absl::Seconds(10));
}

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_CONNECTION_H_
