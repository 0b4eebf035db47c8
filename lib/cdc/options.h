// Validation of the options of Consume().
#ifndef PGBARGE_LIB_CDC_OPTIONS_H_
#define PGBARGE_LIB_CDC_OPTIONS_H_

#include "absl/status/status.h"
#include "lib/cdc/consumer.h"

namespace pgbarge::cdc {

// Returns InvalidArgument, naming the flag, for an option that is wrong. Contacts no server.
absl::Status CheckOptions(const ConsumeOptions& options);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_OPTIONS_H_
