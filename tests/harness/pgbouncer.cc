#include "tests/harness/pgbouncer.h"

#include <vector>

#include "lib/base/testing.h"

namespace pgbarge::test {

PgBouncer::PgBouncer(const Database& database)
    : pooler_(
          Must(sandbox::PgBouncer::Start(database.cluster(), database.name(), /*pool_size=*/4))) {
  // Transactions that are open together make it open several server connections.
  std::vector<pg::Connection> clients;
  for (int i = 0; i < 3; ++i) {
    clients.push_back(
        Must(pg::Connection::OpenBare({.connection_string = Uri(), .allows_pooler = true})));
    Must(clients.back().Run("BEGIN"));
  }
  for (pg::Connection& client : clients) Must(client.Run("COMMIT"));
}

}  // namespace pgbarge::test
