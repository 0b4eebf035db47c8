// The flags that the `pgbarge outbox` commands share.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cmd/cli/command.h"
#include "gflags/gflags.h"

DECLARE_string(start);
DECLARE_string(subscription);

namespace pgbarge::cli {

// Returns --database, or else $PGBARGE_DATABASE.
absl::StatusOr<std::string> Database();
Command::Flag TopicFlag(std::string description = "");
// Topics() returns each --topic, with commas between them, and SubscriptionName() --subscription.
// A name that is empty or invalid is InvalidArgument.
absl::StatusOr<std::string> Topics();
absl::StatusOr<std::string> SubscriptionName();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_FLAGS_H_
