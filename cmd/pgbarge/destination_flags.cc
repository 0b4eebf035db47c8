#include "cmd/pgbarge/destination_flags.h"

#include <csignal>

#include "cmd/cli/flags.h"
#include "gflags/gflags.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_string(to, "",
              "The destination: a URL of kafka://, nats://, http:// or https://, exec:COMMAND, or "
              "the path of a file. Default: standard output.");
DEFINE_string(to_option, "",
              "NAME=VALUE: a setting of the destination, such as a librdkafka property, or a "
              "webhook's secret.");
DEFINE_string(rotate_size, "",
              "Rename the file and begin a new one once it is this large. SIGHUP does that too.");

namespace pgbarge::cli {

std::vector<Command::Flag> DestinationFlags() {
  return {{"to", "URI"}, {"to_option", "RULE"}, {"rotate_size", "SIZE"}};
}

absl::StatusOr<sinks::SinkOptions> DestinationFromFlags() {
  // A script whose variable was unset must not send all to standard output.
  if (WasGiven("to") && FLAGS_to.empty())
    return absl::InvalidArgumentError("--to is empty; for standard output, leave it out");
  sinks::SinkOptions options = {
      .to = FLAGS_to, .to_options = SplitRules(FLAGS_to_option), .state = &SinkStateOfProcess()};
  if (WasGiven("rotate_size")) {
    ASSIGN_OR_RETURN(options.rotate_size,
                     Annotate(ParseByteSize(FLAGS_rotate_size), "--rotate-size"));
  }
  std::signal(SIGPIPE, SIG_IGN);
  return options;
}

sinks::SinkState& SinkStateOfProcess() {
  static sinks::SinkState state;
  return state;
}

void RotateFile() {
  LOG(INFO)
      << "received SIGHUP, which rotates a file that was given as --to; SIGTERM stops pgbarge";
  SinkStateOfProcess().rotate = true;
}

}  // namespace pgbarge::cli
