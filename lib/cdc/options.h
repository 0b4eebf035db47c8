#ifndef PGBARGE_LIB_CDC_OPTIONS_H_
#define PGBARGE_LIB_CDC_OPTIONS_H_

#include "absl/status/status.h"
#include "lib/cdc/consumer.h"

namespace pgbarge::cdc {

// InvalidArgument, naming the flag, for what is wrong whatever the source holds.
absl::Status CheckOptions(const ConsumeOptions& options);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_OPTIONS_H_
