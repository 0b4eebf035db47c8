// Finds the rows that differ between the source and the target, by comparing row hashes.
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

// The number of rows with one kind of difference, and a sample of them.
struct Tally {
  uint64_t count = 0;
  // The lowest key hashes, ascending, up to `max_keys`. A hash is there once for each row.
  std::vector<int64_t> sample;
};

// A Tally for each Difference::Kind.
struct Tallies {
  Tally& operator[](Difference::Kind kind) { return by_kind[static_cast<size_t>(kind)]; }
  const Tally& operator[](Difference::Kind kind) const {
    return by_kind[static_cast<size_t>(kind)];
  }

  std::array<Tally, 3> by_kind;
};

// Finds the differences of a table that has `rows` rows on each side. A first scan groups rows into
// buckets by key hash, and finds the buckets whose checksums differ. In a second scan each server
// sorts the row hashes of those buckets, and the two lists are merged here. `repair`, if there is
// one, is given each row that differs.
absl::StatusOr<Tallies> FindDifferences(const Plan& plan, const Both<uint64_t>& rows,
                                        const CompareOptions& options, absl::Span<ReaderPair> jobs,
                                        Repair* repair);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_DIFFERENCES_H_
