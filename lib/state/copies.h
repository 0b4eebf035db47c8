// Table pgbarge.copies: what was last sent of the data that no publication carries, such as a large
// object or an unlogged table. It tells a change on the source from one on the target, which is
// never overwritten.
#ifndef PGBARGE_LIB_STATE_COPIES_H_
#define PGBARGE_LIB_STATE_COPIES_H_

#include <climits>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::state {

inline constexpr Oid kPgLargeObject = 2613;

struct Copy {
  // Whether the target has nothing but what it was given, if its digest is `digest` now.
  bool IsUntouched(const std::string& digest) const {
    return target_digest.empty() || target_digest == digest;
  }

  // Empty if the target is known to have had the source's data, but not which.
  std::string source_digest;
  std::string target_digest;
};

// By the OID on the source.
using Copies = std::map<Oid, Copy>;

// Returns the copies of `catalog`'s objects whose OIDs are above `after`, and at most `last`. Reads
// any format of the schema.
absl::StatusOr<Copies> ListCopies(pg::Connection& target, const std::string& slot, Oid catalog,
                                  Oid after = 0, Oid last = OID_MAX);

absl::Status SaveCopies(pg::Connection& target, const std::string& slot, Oid catalog,
                        const Copies& copies, const std::set<Oid>& forgotten = {});

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_COPIES_H_
