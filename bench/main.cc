#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "bench/commands.h"
#include "cmd/cli/program.h"
#include "glog/logging.h"

namespace pgbarge::bench {
namespace {

int Main(std::vector<std::string> arguments) {
  // A closed pipe must not keep it from dropping its slots on a user's server.
  std::signal(SIGPIPE, [](int /*signal*/) { kill(getpid(), SIGTERM); });
  google::InitGoogleLogging("pgbarge-bench");
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = google::GLOG_WARNING;
  const bool wants_overview =
      arguments.size() == 1 && (arguments[0] == "--help" || arguments[0] == "-h");
  if (arguments.empty() || (absl::StartsWith(arguments[0], "-") && !wants_overview)) {
    arguments.insert(arguments.begin(), "wal");
  }
  return cli::RunCommand(
      {.name = "pgbarge-bench",
       .headline = "measures pgbarge beside what it replaces.",
       .footer = "The command is wal unless another is named. pgbarge-bench COMMAND --help shows "
                 "its flags.",
       .commands = {WalCommand(), LagCommand(), CopyCommand(), CutoverCommand(), DdlCommand(),
                    ReplicasCommand(), StreamCommand(), OutboxCommand()}},
      std::move(arguments));
}

}  // namespace

}  // namespace pgbarge::bench

int main(int argc, char** argv) {
  return pgbarge::bench::Main(pgbarge::cli::TakeArguments(argc, argv));
}
