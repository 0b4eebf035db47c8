// The subcommands of pgbarge-bench, one for each benchmark.
#ifndef PGBARGE_BENCH_COMMANDS_H_
#define PGBARGE_BENCH_COMMANDS_H_

#include "cmd/cli/command.h"

namespace pgbarge::bench {

cli::Command WalCommand();
cli::Command LagCommand();
cli::Command CopyCommand();
cli::Command CutoverCommand();
cli::Command DdlCommand();
cli::Command ReplicasCommand();
cli::Command StreamCommand();
cli::Command OutboxCommand();

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_COMMANDS_H_
