#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cmd/cli/program.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/progress/console.h"
#include "cmd/pgbarge/version.h"
#include "glog/logging.h"

namespace pgbarge::cli {
namespace {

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

// Opens /dev/null for each standard stream that is closed, so that no connection takes its
// descriptor. Using the stream still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int Main(std::vector<std::string> arguments) {
  OccupyClosedStreams();
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignores it, exit codes are lost.
  StartLogging();
  // A spill file that meets the limit on file sizes is then a full disk like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  if (!arguments.empty() &&
      (arguments[0] == "--version" || arguments[0] == "-V" || arguments[0] == "version")) {
    std::cout << "pgbarge " << Version() << "\n";
    return 0;
  }
  if (arguments.size() == 1 && arguments[0] == kWatchdogArgument) return RunWatchdog();
  return RunCommand(
      {.name = "pgbarge",
       .headline = "PostgreSQL logical replication, applied in batches.",
       .footer =
           "pgbarge COMMAND --help shows a command's flags, and pgbarge --version the version.",
       .commands = {CheckCommand(),          ReplicateCommand(),      StatusCommand(),
                    VerifyCommand(),         CutoverCommand(),        RecopyCommand(),
                    ResyncCommand(),         SkipCommand(),           DropCommand(),
                    StreamCommand(),         DemoCommand(),           OutboxInstallCommand(),
                    OutboxPublishCommand(),  OutboxDispatchCommand(), OutboxStatusCommand(),
                    OutboxDeadCommand(),     OutboxRedriveCommand(),  OutboxSubscribeCommand(),
                    OutboxReplayCommand(),   OutboxPurgeCommand(),    OutboxUnsubscribeCommand(),
                    OutboxUninstallCommand()}},
      std::move(arguments));
}

}  // namespace
}  // namespace pgbarge::cli

int main(int argc, char** argv) {
  return pgbarge::cli::Main(pgbarge::cli::TakeArguments(argc, argv));
}
