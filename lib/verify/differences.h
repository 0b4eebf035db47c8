// Finds the rows that differ, by their hashes.
#ifndef PGBARGE_LIB_VERIFY_DIFFERENCES_H_
#define PGBARGE_LIB_VERIFY_DIFFERENCES_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/verify/compare.h"
#include "lib/verify/plan.h"
#include "lib/verify/readers.h"

namespace pgbarge::verify {

// The differences of one kind.
struct Tally {
  uint64_t count = 0;
  // The lowest key hashes, ascending, up to `most_keys`. A hash is there once for each row.
  std::vector<int64_t> sample;
};

struct Tallies {
  Tally& operator[](Difference::Kind kind) { return by_kind[static_cast<size_t>(kind)]; }
  const Tally& operator[](Difference::Kind kind) const {
    return by_kind[static_cast<size_t>(kind)];
  }

  std::array<Tally, 3> by_kind;
};

// For a table with so many `rows` on each side. One scan finds the buckets of keys whose checksums
// differ. In another, the servers sort the hashes of the rows in those, to be merged here.
absl::StatusOr<Tallies> FindDifferences(const Plan& plan, const Both<uint64_t>& rows,
                                        const CompareOptions& options, absl::Span<Job> jobs);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_DIFFERENCES_H_
