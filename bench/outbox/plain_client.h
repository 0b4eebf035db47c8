// The database client of the outbox benchmark's publishers and baseline.
#ifndef PGBARGE_BENCH_OUTBOX_PLAIN_CLIENT_H_
#define PGBARGE_BENCH_OUTBOX_PLAIN_CLIENT_H_

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/dial.h"
#include "lib/pg/result.h"

namespace pgbarge::bench {

// libpq as an application uses it: blocking, with each statement prepared at its first use.
class PlainClient {
 public:
  static absl::StatusOr<std::shared_ptr<PlainClient>> Open(const std::string& database);
  explicit PlainClient(pg::Handle connection) : connection_(std::move(connection)) {}

  absl::StatusOr<pg::Result> Run(const char* sql, const std::vector<const char*>& values = {});
  // Calls `wake` for the notifications of the channels that it listens to, until `stop`.
  void Listen(const std::function<void()>& wake, const std::stop_token& stop);

 private:
  pg::Handle connection_;
  std::map<const char*, std::string> names_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_PLAIN_CLIENT_H_
