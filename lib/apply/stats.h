#ifndef PGBARGE_LIB_APPLY_STATS_H_
#define PGBARGE_LIB_APPLY_STATS_H_

#include <cstdint>

namespace pgbarge::apply {

struct Stats {
  // Committed on the target.
  uint64_t transactions = 0;  // The source's.
  uint64_t changes = 0;
  uint64_t conflicts = 0;  // Passed over or overwritten.
  uint64_t batches = 0;
  uint64_t fallbacks = 0;  // Buffers and batches that were written again.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_STATS_H_
