#include "tests/harness/pgbouncer.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/strings/str_format.h"
#include "lib/base/process.h"
#include "lib/base/testing.h"

namespace pgbarge::test {

PgBouncer::PgBouncer(const Database& database) : directory_(database.cluster().directory()) {
  const std::string settings = directory_ + "/pgbouncer.ini";
  std::ofstream(settings) << absl::StreamFormat(
      "[databases]\npooled = host=127.0.0.1 port=%d dbname=%s user=postgres password=%s\n"
      "[pgbouncer]\nunix_socket_dir = %s\nauth_type = any\npool_mode = transaction\n"
      "default_pool_size = 4\nserver_round_robin = 1\n"
      "ignore_startup_parameters = replication,options\n",
      database.cluster().port(), database.name(), database.cluster().password(), directory_);
  chmod(settings.c_str(), 0644);
  SpawnOptions options = {.arguments = {"/usr/sbin/pgbouncer", settings}};
  if (struct stat owner = {}; geteuid() == 0 && stat(directory_.c_str(), &owner) == 0) {
    options.user = {.uid = owner.st_uid, .gid = owner.st_gid};
  }
  pid_ = Must(Spawn(options));
  WaitUntil("PgBouncer", [this] { return PQping(Uri().c_str()) == PQPING_OK; });
  // Transactions that are open together make it open several server connections.
  std::vector<pg::Connection> clients;
  for (int i = 0; i < 3; ++i) {
    clients.push_back(
        Must(pg::Connection::OpenBare({.connection_string = Uri(), .allows_pooler = true})));
    Must(clients.back().Run("BEGIN"));
  }
  for (pg::Connection& client : clients) Must(client.Run("COMMIT"));
}

PgBouncer::~PgBouncer() {
  kill(pid_, SIGTERM);
  waitpid(pid_, nullptr, 0);
}

}  // namespace pgbarge::test
