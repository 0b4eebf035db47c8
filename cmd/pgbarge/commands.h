// The subcommands of pgbarge. Each function returns one command's description for RunCommand().
#ifndef PGBARGE_CMD_PGBARGE_COMMANDS_H_
#define PGBARGE_CMD_PGBARGE_COMMANDS_H_

#include "cmd/cli/command.h"

namespace pgbarge::cli {

Command CheckCommand();
Command CutoverCommand();
Command DemoCommand();
Command DropCommand();
Command OutboxDeadCommand();
Command OutboxDispatchCommand();
Command OutboxInstallCommand();
Command OutboxPublishCommand();
Command OutboxPurgeCommand();
Command OutboxRedriveCommand();
Command OutboxReplayCommand();
Command OutboxStatusCommand();
Command OutboxSubscribeCommand();
Command OutboxUninstallCommand();
Command OutboxUnsubscribeCommand();
Command RecopyCommand();
Command ReplicateCommand();
Command ResyncCommand();
Command SkipCommand();
Command StatusCommand();
Command StreamCommand();
Command VerifyCommand();

// A cutover with --pgbouncer runs this program again with that argument alone, and RunWatchdog()
// then gives its exit code.
inline constexpr const char* kWatchdogArgument = "cutover-watchdog";
int RunWatchdog();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_COMMANDS_H_
