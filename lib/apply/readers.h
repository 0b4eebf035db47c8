// The read-only connections that fetch the target's pages ahead of a writer.
#ifndef PGBARGE_LIB_APPLY_READERS_H_
#define PGBARGE_LIB_APPLY_READERS_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "lib/apply/plan/step.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

// The settings under which lookups run, each for a SET statement.
std::vector<std::string> LookupSettings();

// The names under which a connection has prepared lookups, by their SQL and parameter types.
using PreparedLookups = absl::flat_hash_map<std::string, std::string>;

// Queues the lookups (sql/lookup.h) for `steps`. Without `prepared`, each is planned afresh.
absl::Status QueueLookups(absl::Span<const Step> steps, pg::Pipeline& pipeline,
                          PreparedLookups* prepared = nullptr);

// After an error, call Close().
class Readers {
 public:
  explicit Readers(pg::ConnectOptions target);

  size_t size() const { return connections_.size(); }
  // Opens or closes connections. No lookups may be under way.
  absl::Status Resize(size_t count);
  void Close();

  // Divides the rows of `steps` among the connections, and has them looked up.
  absl::Status Start(absl::Span<const Step> steps);
  // Waits for the lookups of the oldest Start().
  absl::Status Finish();

 private:
  struct Reader {
    pg::Connection connection;
    PreparedLookups prepared;
  };

  pg::ConnectOptions options_;
  std::deque<Reader> connections_;
  std::deque<std::deque<pg::Pipeline>> under_way_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_READERS_H_
