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

class Implementation {
 public:
  // Publishes one event in a transaction of its own. For one thread.
  using Publish = std::function<absl::Status(const std::string& key, const std::string& payload)>;
  using Handle = std::function<void(absl::string_view payload)>;

  virtual ~Implementation() = default;

  // Creates the outbox's tables in an empty database.
  virtual absl::Status Install(const std::string& database) = 0;
  virtual absl::StatusOr<Publish> Connect() = 0;
  // Returns SQL that publishes the `key` and `payload` of each row of the query `rows`.
  virtual std::string BulkSql(const std::string& rows) const = 0;
  // Calls `handle` for each event, until a stop request.
  virtual absl::Status Dispatch(const Handle& handle, const std::stop_token& stop) = 0;
};

// `notifies`: whether publishing wakes the dispatcher.
std::unique_ptr<Implementation> NewPgbarge(bool notifies);

// The usual design: a row for the event and one for each delivery, claimed in tens with FOR UPDATE
// SKIP LOCKED, through prepared statements.
struct BaselineOptions {
  bool notifies = false;     // In each publishing transaction.
  bool autocommits = false;  // Leaves out BEGIN and COMMIT, and their round trips.
};
std::unique_ptr<Implementation> NewBaseline(BaselineOptions options);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_IMPLEMENTATION_H_
