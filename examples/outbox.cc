// Places orders together with their events, then bills each exactly once.
//
//   bazel run //examples:outbox -- postgresql://localhost/scratch
#include <libpq-fe.h>

#include <iostream>
#include <string>
#include <vector>

#include "lib/outbox/dispatcher.h"
#include "lib/outbox/install.h"
#include "lib/outbox/publisher.h"

namespace {

namespace outbox = pgbarge::outbox;

// Prints any value that the statement returns.
absl::Status Sql(PGconn* connection, const char* sql, const std::vector<const char*>& values = {}) {
  PGresult* result = PQexecParams(connection, sql, static_cast<int>(values.size()), nullptr,
                                  values.data(), nullptr, nullptr, 0);
  const bool failed = PQresultStatus(result) == PGRES_FATAL_ERROR;
  if (PQntuples(result) > 0) std::cout << PQgetvalue(result, 0, 0) << "\n";
  PQclear(result);
  return failed ? absl::UnknownError(PQerrorMessage(connection)) : absl::OkStatus();
}

// The row and its event commit together, or not at all.
absl::Status PlaceOrder(PGconn* connection, outbox::Publisher& publisher, const char* amount) {
  absl::Status status = Sql(connection, "BEGIN");
  status.Update(Sql(connection, "INSERT INTO orders VALUES ('ada', $1)", {amount}));
  status.Update(
      publisher.Publish(connection, {.topic = "orders", .payload = amount, .key = "ada"}).status());
  status.Update(Sql(connection, status.ok() ? "COMMIT" : "ROLLBACK"));
  if (status.ok()) publisher.Committed();
  return status;
}

absl::Status Bill(const outbox::Event& event, PGconn* connection, const std::stop_token& /*stop*/) {
  return Sql(connection, "INSERT INTO bills VALUES ($1, $2)",
             {event.key.c_str(), event.payload.c_str()});
}

absl::Status Run(const std::string& database, PGconn* connection) {
  absl::Status status = outbox::Install({.database = database});
  status.Update(Sql(connection, "CREATE TABLE IF NOT EXISTS orders (customer text, amount int)"));
  status.Update(Sql(connection, "CREATE TABLE IF NOT EXISTS bills (customer text, amount int)"));
  if (!status.ok()) return status;

  outbox::Publisher publisher({.database = database});
  for (const char* amount : {"12", "30"}) status.Update(PlaceOrder(connection, publisher, amount));

  // A service would leave out `drain`, and pass a token that it stops at shutdown.
  status.Update(outbox::Dispatch({.database = database, .drain = true},
                                 {{.name = "billing", .topic = "orders", .handler = &Bill}}, {}));
  status.Update(Sql(connection, "SELECT 'ada owes ' || sum(amount) FROM bills"));
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: outbox DATABASE\n";
    return 2;
  }
  PGconn* connection = PQconnectdb(argv[1]);
  const absl::Status status = Run(argv[1], connection);
  PQfinish(connection);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
