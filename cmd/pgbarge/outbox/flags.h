// The flags that the `pgbarge outbox` commands share.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gflags/gflags.h"

DECLARE_string(subscription);

namespace pgbarge::cli {

// Returns --database, or else $PGBARGE_DATABASE.
absl::StatusOr<std::string> Database();
// Topic() and SubscriptionName() return --topic and --subscription, or InvalidArgument if the name
// is empty or invalid.
absl::StatusOr<std::string> Topic();
absl::StatusOr<std::string> SubscriptionName();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_
