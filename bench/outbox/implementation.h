// The two outboxes of the benchmark, behind one interface. Each has one subscription.
#ifndef PGBARGE_BENCH_OUTBOX_IMPLEMENTATION_H_
#define PGBARGE_BENCH_OUTBOX_IMPLEMENTATION_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge::bench {

inline constexpr int kHandlerThreads = 8;

class Contender {
 public:
  // Publishes one event in a transaction of its own. For one thread.
  using Publish = std::function<absl::Status(const std::string& key, const std::string& payload)>;
  using Handle = std::function<void(absl::string_view payload)>;

  virtual ~Contender() = default;

  // In an empty database.
  virtual absl::Status Install(const std::string& database) = 0;
  virtual absl::StatusOr<Publish> Connect() = 0;
  // Publishes a row's `key` and `payload`, for each row of `rows`.
  virtual std::string BulkSql(const std::string& rows) const = 0;
  // Until `stop`.
  virtual absl::Status Dispatch(const Handle& handle, const std::stop_token& stop) = 0;
};

// `notifies`: whether publishing wakes the dispatcher.
std::unique_ptr<Contender> NewPgbarge(bool notifies);

// The usual design: a row for the event and one for each delivery, claimed in tens with FOR UPDATE
// SKIP LOCKED, through prepared statements.
struct BaselineOptions {
  bool notifies = false;     // In each publishing transaction.
  bool autocommits = false;  // Leaves out BEGIN and COMMIT, and their round trips.
};
std::unique_ptr<Contender> NewBaseline(BaselineOptions options);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_IMPLEMENTATION_H_
