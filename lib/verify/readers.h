// The connections that read the tables, and the threads that drive them.
#ifndef PGBARGE_LIB_VERIFY_READERS_H_
#define PGBARGE_LIB_VERIFY_READERS_H_

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/base/mutex.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "lib/source/snapshot.h"
#include "lib/verify/plan.h"
#include "lib/verify/sides.h"

namespace pgbarge::verify {

// Returns the error for a table that DDL or TRUNCATE has changed since the snapshot. Comparing it
// again under new snapshots can succeed.
absl::Status TableChanged();
bool IsTableChanged(const absl::Status& status);

// Stops all readers once one of them is interrupted, or along with `parent`. Thread-safe.
class Halt {
 public:
  explicit Halt(const std::stop_token& parent)
      : forward_(parent, [this, parent] { Raise(CheckStop(parent)); }) {}

  void Raise(const absl::Status& cause);
  absl::Status cause() const;  // The first one, or OK.
  std::stop_token token() const { return source_.get_token(); }

 private:
  mutable Mutex mutex_;
  absl::Status cause_ ABSL_GUARDED_BY(mutex_);
  std::stop_source source_;
  std::stop_callback<std::function<void()>> forward_;
};

// A connection to one side, opened on first use, for one thread at a time.
//
// Errors name the table and the side. Aborted means that the table has changed since the snapshot.
// After any error but an interruption, the transaction is over and the reader is still good.
class Reader {
 public:
  Reader(size_t side, const source::SnapshotAccess& access, Halt& halt)
      : side_(side), access_(&access), halt_(&halt) {}

  // Runs one query in a transaction of its own.
  absl::StatusOr<pg::Result> Read(const Scan& scan, const std::string& sql,
                                  const std::vector<std::string>& parameters = {});

  // The same through a cursor, for a result of any size. Fetch() is empty at the end.
  absl::Status Open(const Scan& scan, const std::string& sql,
                    const std::vector<std::string>& parameters);
  absl::StatusOr<pg::Result> Fetch();
  // Ends the transaction, if there is one.
  absl::Status Close();

 private:
  absl::Status Connect();
  absl::Status Begin(const Scan& scan);
  // Every error goes through here.
  absl::Status Check(const absl::Status& status);

  size_t side_;
  const source::SnapshotAccess* access_;
  Halt* halt_;
  std::optional<pg::Connection> connection_;
  const catalog::Table* table_ = nullptr;  // Set during a transaction.
};

using Job = Both<Reader>;

// These two return the first error, and begin no more work after it.

// Calls `work` with each number below `count`, in order, and with a job that is free.
absl::Status ForEach(absl::Span<Job> jobs, size_t count,
                     absl::FunctionRef<absl::Status(size_t, Job&)> work);
// Calls `work` for the two sides at once.
absl::Status OnBothSides(absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_READERS_H_
