// Function pgbarge.fail(), with which a query raises an error. A check that the server makes by
// itself lets the COMMIT follow in the same round trip.
#ifndef PGBARGE_LIB_STATE_FAIL_H_
#define PGBARGE_LIB_STATE_FAIL_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace pgbarge::state {

// The SQLSTATEs that pgbarge raises.
inline constexpr absl::string_view kRowsDiffer = "PB001";
inline constexpr absl::string_view kTableAltered = "PB002";
inline constexpr absl::string_view kProgressOutdated = "PB003";
inline constexpr absl::string_view kProgressMoved = "PB004";
inline constexpr absl::string_view kRowsOfOthers = "PB005";

// Returns an expression that raises `sqlstate`, with the text of the expression `message`.
inline std::string FailSql(absl::string_view sqlstate, absl::string_view message) {
  return absl::StrCat("pgbarge.fail('", sqlstate, "'::pg_catalog.text, ", message,
                      "::pg_catalog.text)");
}

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_FAIL_H_
