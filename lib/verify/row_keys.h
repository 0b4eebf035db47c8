// Turns the hashes of rows that differ into keys that a person can look up.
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

// Names up to `most_keys` of the sampled rows, taking from each kind in turn, and orders them by
// key. Scans each side at most once.
absl::StatusOr<std::vector<Difference>> LabelDifferences(const Plan& plan, const Tallies& tallies,
                                                         uint64_t most_keys,
                                                         const std::string& client_encoding,
                                                         absl::Span<Job> jobs);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_ROW_KEYS_H_
