// Finds the row that is too large to pass, without receiving it.
#ifndef PGBARGE_LIB_CDC_LARGE_ROW_H_
#define PGBARGE_LIB_CDC_LARGE_ROW_H_

#include <stop_token>
#include <string>

#include "lib/cdc/stream.h"

namespace pgbarge::cdc {

// Has the source decode the slot's next changes, and describes the largest if it is of many
// megabytes, as in "a row of 300 MB in table public.scan". Empty otherwise, and after any error.
// Nobody may be reading the slot, which stays where it is.
std::string DescribeLargeRow(const StreamOptions& options, const std::stop_token& stop);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_LARGE_ROW_H_
