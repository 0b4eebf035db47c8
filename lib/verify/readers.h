// The connections that read tables for a comparison, and the threads that use them.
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

// A stop token for all readers. It is stopped when one of them loses its connection, or when
// `parent` is stopped. Thread-safe.
class SharedStop {
 public:
  explicit SharedStop(const std::stop_token& parent)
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

// A connection that reads the source or the target in its snapshot. It is opened on first use, and
// serves one thread at a time.
//
// An error is either TableChanged(), or names the table and the side. After any error but an
// interruption, the transaction has ended and the reader can be used again.
class Reader {
 public:
  Reader(size_t side, const source::SnapshotAccess& access, SharedStop& shared_stop)
      : side_(side), access_(&access), shared_stop_(&shared_stop) {}

  // Runs one query in a transaction of its own.
  absl::StatusOr<pg::Result> Read(const Scan& scan, const std::string& sql,
                                  const std::vector<std::string>& parameters = {});

  // Runs a query through a cursor, for a result of any size. Fetch() returns the next rows, and
  // none at the end.
  absl::Status Open(const Scan& scan, const std::string& sql,
                    const std::vector<std::string>& parameters);
  absl::StatusOr<pg::Result> Fetch();
  // Ends the transaction, if there is one.
  absl::Status Close();

 private:
  absl::Status Connect();
  absl::Status Begin(const Scan& scan);
  // Adds context to an error, and ends the transaction. Passes OK through.
  absl::Status Check(const absl::Status& status);

  size_t side_;
  const source::SnapshotAccess* access_;
  SharedStop* shared_stop_;
  std::optional<pg::Connection> connection_;
  const catalog::Table* table_ = nullptr;  // Set during a transaction.
};

// One connection to each side. CompareOptions::jobs is the number of pairs.
using ReaderPair = Both<Reader>;

// Calls `work` in parallel with each number below `count`, and with a pair that is free. Returns
// the first error, and starts no more work after it.
absl::Status ForEach(absl::Span<ReaderPair> jobs, size_t count,
                     absl::FunctionRef<absl::Status(size_t, ReaderPair&)> work);
// Calls `work` with kSource and with kTarget in parallel, and returns the first error.
absl::Status OnBothSides(absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_READERS_H_
