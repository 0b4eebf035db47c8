// A set of event ids, stored in the database as an int8multirange.
#ifndef PGBARGE_LIB_OUTBOX_LOG_ID_SET_H_
#define PGBARGE_LIB_OUTBOX_LOG_ID_SET_H_

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge::outbox {

inline constexpr int64_t kEndOfIds = std::numeric_limits<int64_t>::max();

// Event ids, as ascending ranges that do not touch.
class IdSet {
 public:
  struct Range {
    bool operator==(const Range&) const = default;

    int64_t begin = 0;
    int64_t end = 0;  // Not included.
  };

  // Parse() and ToString() use the text form of an int8multirange.
  static absl::StatusOr<IdSet> Parse(absl::string_view text);
  std::string ToString() const;

  bool operator==(const IdSet&) const = default;
  const std::vector<Range>& ranges() const { return ranges_; }
  bool Contains(int64_t id) const;

  // Adds `range`, which must not begin before the set's last range does.
  void Append(Range range);
  IdSet Plus(const IdSet& other) const;
  IdSet Minus(const IdSet& other) const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_ID_SET_H_
