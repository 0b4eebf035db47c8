#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_H_

#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::cli {

// Runs a shell command with the payload on its standard input, and the rest of the event in its
// environment. Its output is ours. If it fails, the error has the end of its standard error. A stop
// request kills it with its children.
absl::Status RunCommandFor(const outbox::Event& event, const std::string& command,
                           const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_H_
