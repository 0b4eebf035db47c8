// Decides what it means for a value to be the same on both sides.
#ifndef PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_
#define PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_

#include <optional>
#include <string>

#include "lib/verify/hash.h"
#include "lib/verify/sides.h"
#include "lib/verify/table_info.h"

namespace pgbarge::verify {

// An SQL expression and its type.
struct Value {
  std::string sql;
  ValueType type;
};

// Two images of one form, which are equal if the target's value is what replication makes of the
// source's, and nothing was lost on the way. Replication converts between types through text.
Both<Image> MakeImages(const Both<Value>& values, const Both<Preflight>& surveys);

// The side in whose time zone the images must be computed, if it matters: that which alone has a
// timestamptz, and so spelled the text or interpreted it.
std::optional<size_t> SideOfTimeZone(const Both<Value>& values);

// The value as its type's output function writes it. A cast to text may differ from that.
std::string OutputSql(const Value& value);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_
