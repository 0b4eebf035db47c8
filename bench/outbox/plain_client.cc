#include "bench/outbox/plain_client.h"

#include <poll.h>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"

namespace pgbarge::bench {

absl::StatusOr<std::shared_ptr<PlainClient>> PlainClient::Open(const std::string& database) {
  ASSIGN_OR_RETURN(pg::Handle connection, pg::Dial({.connection_string = database}));
  return std::make_shared<PlainClient>(std::move(connection));
}

absl::StatusOr<pg::Result> PlainClient::Run(const char* sql,
                                            const std::vector<const char*>& values) {
  std::string& name = names_[sql];
  if (name.empty()) {
    name = absl::StrCat("s", names_.size());
    const pg::Result prepared(PQprepare(connection_.get(), name.c_str(), sql, 0, nullptr));
    if (prepared.status() == PGRES_FATAL_ERROR) return pg::ResultError(prepared.get());
  }
  pg::Result result(PQexecPrepared(connection_.get(), name.c_str(), static_cast<int>(values.size()),
                                   values.data(), nullptr, nullptr, 0));
  if (result.status() == PGRES_FATAL_ERROR) return pg::ResultError(result.get());
  return result;
}

void PlainClient::Listen(const std::function<void()>& wake, const std::stop_token& stop) {
  PGconn* connection = connection_.get();
  while (WaitForEvents(PQsocket(connection), POLLIN, absl::Hours(1), stop).ok() &&
         PQconsumeInput(connection) == 1) {
    while (PGnotify* notification = PQnotifies(connection)) PQfreemem(notification);
    wake();
  }
}

}  // namespace pgbarge::bench
