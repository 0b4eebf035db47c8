#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <stop_token>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "cmd/pgbarge/command.h"
#include "cmd/pgbarge/console.h"
#include "cmd/pgbarge/flags.h"
#include "cmd/pgbarge/version.h"
#include "glog/logging.h"
#include "lib/signals/signals.h"

namespace pgbarge::cli {
namespace {

enum ExitCode { kDone = 0, kFailed = 1, kWrongUsage = 2, kConflict = 3 };

// glog's own prefix names source files and threads, which tell an operator nothing.
class StderrLog : public google::LogSink {
 public:
  void send(google::LogSeverity severity, const char* /*full_filename*/,
            const char* /*base_filename*/, int /*line*/, const google::LogMessageTime& time,
            const char* message, size_t size) override {
    WriteLog(absl::StrCat(
        absl::FormatTime("%F %T ", absl::FromTimeT(time.timestamp()), absl::LocalTimeZone()),
        severity == google::GLOG_INFO ? ""
                                      : absl::StrCat(google::GetLogSeverityName(severity), ": "),
        absl::string_view(message, size), "\n"));
  }
};

void StartLogging() {
  google::InitGoogleLogging("pgbarge");
  FLAGS_stderrthreshold = google::GLOG_FATAL;
  for (int severity = 0; severity < google::NUM_SEVERITIES; ++severity) {
    google::SetLogDestination(severity, "");  // No log files.
  }
  static StderrLog log;
  google::AddLogSink(&log);
}

// Or else a connection would take the place of one. Using it still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

std::string Overview(const std::vector<Command>& commands) {
  std::string text =
      "pgbarge: PostgreSQL logical replication, applied in batches.\n\n"
      "Usage: pgbarge COMMAND [FLAGS]\n\nCommands:\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&text, "  %-20s%s\n", command.name, command.headline);
  }
  return text +
         "\npgbarge COMMAND --help shows a command's flags, and pgbarge --version the version.\n";
}

// If the first argument names a group of commands, removes it and all other commands, and returns
// it with a space.
std::string TakeGroup(std::vector<std::string>& arguments, std::vector<Command>& commands) {
  std::string group = arguments.empty() ? " " : arguments[0] + " ";
  const auto is_outside = [&](const Command& command) {
    return !absl::StartsWithIgnoreCase(command.name, group);
  };
  if (absl::c_all_of(commands, is_outside)) return "";
  std::erase_if(commands, is_outside);
  arguments.erase(arguments.begin());
  return group;
}

ExitCode Report(const absl::Status& status, const Command& command) {
  if (status.ok()) return kDone;
  if (absl::IsCancelled(status)) {
    LOG(INFO) << status.message();
    return kDone;
  }
  std::cerr << "pgbarge: " << status.message() << "\n";
  if (!absl::IsInvalidArgument(status)) return absl::IsAlreadyExists(status) ? kConflict : kFailed;
  std::cerr << "See pgbarge " << command.name << " --help.\n";
  return kWrongUsage;
}

ExitCode Main(std::vector<std::string> arguments) {
  OccupyClosedStreams();
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignores it, exit codes are lost.
  const std::stop_token stop = StopOnSignal();
  StartLogging();
  // A spill file that meets the limit on file sizes is then a full disk like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  std::vector<Command> commands = {CheckCommand(),         ReplicateCommand(),
                                   StatusCommand(),        VerifyCommand(),
                                   CutoverCommand(),       SkipCommand(),
                                   DropCommand(),          StreamCommand(),
                                   DemoCommand(),          OutboxInstallCommand(),
                                   OutboxPublishCommand(), OutboxDispatchCommand(),
                                   OutboxStatusCommand(),  OutboxDeadCommand(),
                                   OutboxRedriveCommand(), OutboxUnsubscribeCommand()};
  if (!arguments.empty() &&
      (arguments[0] == "--version" || arguments[0] == "-V" || arguments[0] == "version")) {
    std::cout << "pgbarge " << Version() << "\n";
    return kDone;
  }
  bool wants_help = std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0;
  if (!arguments.empty() && arguments[0] == "help") {
    wants_help = true;
    arguments.erase(arguments.begin());
  }
  const std::string group = TakeGroup(arguments, commands);
  if (arguments.empty()) {
    (wants_help ? std::cout : std::cerr) << Overview(commands);
    return wants_help ? kDone : kWrongUsage;
  }
  const auto command = absl::c_find_if(commands, [&](const Command& known) {
    return absl::EqualsIgnoreCase(known.name, group + arguments[0]);
  });
  if (command == commands.end()) {
    // Anything but a word may be a misplaced connection string.
    std::cerr << (absl::c_all_of(arguments[0], absl::ascii_isalpha)
                      ? absl::StrFormat("pgbarge: unknown command \"%s\"\n\n", group + arguments[0])
                      : "pgbarge: the command must come first\n\n")
              << Overview(commands);
    return kWrongUsage;
  }
  if (wants_help) {
    std::cout << Help(*command);
    return kDone;
  }
  const absl::Status parsed = SetFlags(*command, {arguments.begin() + 1, arguments.end()});
  return Report(parsed.ok() ? command->run(stop) : parsed, *command);
}

}  // namespace
}  // namespace pgbarge::cli

int main(int argc, char** argv) { return pgbarge::cli::Main({argv + 1, argv + argc}); }
