// Looks up the keys of the rows that differ, given their hashes, for the report.
#ifndef PGBARGE_LIB_VERIFY_ROW_KEYS_H_
#define PGBARGE_LIB_VERIFY_ROW_KEYS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/verify/compare.h"
#include "lib/verify/differences.h"
#include "lib/verify/plan.h"
#include "lib/verify/readers.h"

namespace pgbarge::verify {

// Returns up to `max_keys` of the rows sampled in `tallies`, ordered by key. It takes them from
// each kind of difference in turn, and scans each side at most once.
absl::StatusOr<std::vector<Difference>> LabelDifferences(const Plan& plan, const Tallies& tallies,
                                                         uint64_t max_keys,
                                                         const std::string& client_encoding,
                                                         absl::Span<ReaderPair> jobs);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_ROW_KEYS_H_
