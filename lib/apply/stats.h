// The counters of an Applier, for progress reports and metrics.
#ifndef PGBARGE_LIB_APPLY_STATS_H_
#define PGBARGE_LIB_APPLY_STATS_H_

#include <cstdint>

namespace pgbarge::apply {

struct Stats {
  Stats& operator+=(const Stats& more) {
    transactions += more.transactions;
    changes += more.changes;
    conflicts += more.conflicts;
    batches += more.batches;
    schema_changes += more.schema_changes;
    fallbacks += more.fallbacks;
    return *this;
  }

  // All but the last count only what is committed on the target.
  uint64_t transactions = 0;  // Source transactions.
  uint64_t changes = 0;
  uint64_t conflicts = 0;       // Changes skipped, or target rows overwritten.
  uint64_t batches = 0;         // Target transactions.
  uint64_t schema_changes = 0;  // Commands of the source that were carried.
  uint64_t fallbacks = 0;       // Buffers and batches that were written again.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_STATS_H_
