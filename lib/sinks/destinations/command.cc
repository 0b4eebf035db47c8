// The destination that gives each batch to a shell command, as lines on its standard input.
#include <sysexits.h>

#include "absl/strings/ascii.h"
#include "glog/logging.h"
#include "lib/base/shell_command.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/batches.h"
#include "lib/sinks/destinations/kinds.h"

namespace pgbarge::sinks {
namespace {

class CommandTransport : public Transport {
 public:
  CommandTransport(std::shared_ptr<ShellCommand> command, absl::Duration timeout)
      : command_(std::move(command)), timeout_(timeout) {}

  Outcome Deliver(absl::Span<const StoredMessage> batch, const std::stop_token& stop) override {
    constexpr int kNotExecutable = 126;
    constexpr int kNotFound = 127;
    std::string lines;
    for (const StoredMessage& message : batch) absl::StrAppend(&lines, message.value(), "\n");
    const absl::StatusOr<ShellCommand::Exit> exit =
        command_->Run(lines, {}, Timeout(timeout_, stop).token());
    if (!exit.ok()) return {WithCode(exit.status(), absl::StatusCode::kUnavailable)};
    if (exit->code == 0) return {};
    if (exit->code == EX_DATAERR)
      return {WithCode(exit->status, absl::StatusCode::kInvalidArgument)};
    const bool cannot_run = exit->code == kNotExecutable || exit->code == kNotFound;
    return {WithCode(exit->status, cannot_run ? absl::StatusCode::kFailedPrecondition
                                              : absl::StatusCode::kUnavailable)};
  }

 private:
  std::shared_ptr<ShellCommand> command_;
  absl::Duration timeout_;
};

}  // namespace

Opened OpenCommand(const DestinationOptions& options, Settings& settings,
                   const std::stop_token& stop) {
  const std::string text(absl::StripAsciiWhitespace(options.url.substr(std::strlen("exec:"))));
  if (text.empty()) return absl::InvalidArgumentError("exec: needs a command");
  BatchOptions batches;
  ASSIGN_OR_RETURN(batches.max_messages, settings.TakeCount("batch-size", batches.max_messages));
  ASSIGN_OR_RETURN(const uint64_t seconds, settings.TakeCount("timeout-seconds", 600));
  RETURN_IF_ERROR(settings.CheckAllTaken("batch-size and timeout-seconds"));
  ASSIGN_OR_RETURN(auto command, ShellCommand::Create(text, [](absl::string_view errors) {
                     LOG(INFO) << "the command says: " << absl::StripAsciiWhitespace(errors);
                   }));
  return SendInBatches(
      std::make_unique<CommandTransport>(std::move(command), absl::Seconds(seconds)), batches,
      options, stop);
}

}  // namespace pgbarge::sinks
