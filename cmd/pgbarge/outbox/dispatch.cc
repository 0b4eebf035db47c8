#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cmd/cli/flags.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/outbox/flags.h"
#include "cmd/pgbarge/outbox/json.h"
#include "cmd/pgbarge/progress/console.h"
#include "lib/base/shell_command.h"
#include "lib/base/status.h"
#include "lib/outbox/dispatcher.h"

DEFINE_string(exec, "",
              "A shell command to run for each event, instead of printing it. The payload is on "
              "its standard input, and the rest in $PGBARGE_EVENT_ID, _TOPIC, _KEY, _HEADERS and "
              "_ATTEMPT. An exit code other than 0 is a failed attempt.");
DEFINE_bool(drain, false, "Exit once no event is left, but for dead ones and those they block.");
DEFINE_int32(concurrency, 8, "How many commands run at once, for different keys.");
DEFINE_string(handler_timeout, "1m", "A command that takes longer is killed, and has failed.");
DEFINE_int32(max_attempts, 10, "After this many failures, an event is dead.");
DEFINE_string(first_retry_delay, "1s", "The wait after a first failure. It then doubles.");
DEFINE_string(longest_retry_delay, "10m", "Up to where it doubles.");
DEFINE_string(on_dead, "continue",
              "Whether a dead event's key goes on, or waits until the event is redriven.");
DEFINE_string(lease, "10s", "Others take over from a dispatcher that is silent for this long.");
DEFINE_string(poll_interval, "200ms", "How often to look for events without being notified.");
DEFINE_bool(listen, true, "Wait for publishers' notifications, on one more connection.");
DEFINE_string(listen_database, "", "A direct connection for that, if --database is a pooler.");
DEFINE_bool(prepared_statements, true, "Turn this off behind PgBouncer in transaction mode.");
DEFINE_string(shutdown_timeout, "5s", "How long commands may go on after SIGINT or SIGTERM.");

namespace pgbarge::cli {
namespace {

absl::StatusOr<outbox::DispatcherOptions> DispatcherOptionsFromFlags() {
  outbox::DispatcherOptions options = {.listen = FLAGS_listen,
                                       .listen_database = FLAGS_listen_database,
                                       .prepared_statements = FLAGS_prepared_statements,
                                       .drain = FLAGS_drain};
  ASSIGN_OR_RETURN(options.database, Database());
  ASSIGN_OR_RETURN(options.poll_interval,
                   Annotate(ParseDuration(FLAGS_poll_interval), "--poll-interval"));
  ASSIGN_OR_RETURN(options.lease, Annotate(ParseDuration(FLAGS_lease), "--lease"));
  ASSIGN_OR_RETURN(options.shutdown_timeout,
                   Annotate(ParseDuration(FLAGS_shutdown_timeout), "--shutdown-timeout"));
  return options;
}

absl::StatusOr<outbox::Subscription> SubscriptionFromFlags() {
  const std::string on_dead = absl::AsciiStrToLower(FLAGS_on_dead);
  if (on_dead != "continue" && on_dead != "block") {
    return absl::InvalidArgumentError("--on-dead takes continue or block");
  }
  // A script's empty variable must not send the events to standard output.
  if (FLAGS_exec.empty() && WasGiven("exec")) {
    return absl::InvalidArgumentError("--exec is empty; to print the events, leave it out");
  }
  outbox::Subscription subscription = {.concurrency = FLAGS_concurrency,
                                       .max_attempts = FLAGS_max_attempts,
                                       .block_key_when_dead = on_dead == "block"};
  ASSIGN_OR_RETURN(subscription.name, SubscriptionName());
  ASSIGN_OR_RETURN(subscription.topic, Topic());
  ASSIGN_OR_RETURN(subscription.handler_timeout,
                   Annotate(ParseDuration(FLAGS_handler_timeout), "--handler-timeout"));
  ASSIGN_OR_RETURN(subscription.first_retry_delay,
                   Annotate(ParseDuration(FLAGS_first_retry_delay), "--first-retry-delay"));
  ASSIGN_OR_RETURN(subscription.longest_retry_delay,
                   Annotate(ParseDuration(FLAGS_longest_retry_delay), "--longest-retry-delay"));
  return subscription;
}

// Returns errno, or 0.
int Print(absl::Span<const outbox::Event> events) {
  std::string lines;
  for (const outbox::Event& event : events) absl::StrAppend(&lines, JsonLine(event), "\n");
  for (absl::string_view rest = lines; !rest.empty();) {
    const ssize_t size = write(STDOUT_FILENO, rest.data(), rest.size());
    if (size < 0) return errno;
    rest.remove_prefix(size);
  }
  return 0;
}

absl::Status DispatchToOutput(const outbox::DispatcherOptions& options,
                              outbox::Subscription subscription, const std::stop_token& stop) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::stop_source end;
  const std::stop_callback forward(stop, [&] { end.request_stop(); });
  // A write that is blocked can outlast this function.
  const auto error = std::make_shared<std::atomic<int>>(0);
  // Neither a slow reader nor a closed one is the events' fault, so neither costs them an attempt.
  subscription.concurrency = 1;
  subscription.handler_timeout = absl::InfiniteDuration();
  subscription.handler = [end, error](absl::Span<const outbox::Event> events,
                                      const std::stop_token& /*unused*/) {
    *error = Print(events);
    if (*error == 0) return absl::OkStatus();
    end.request_stop();
    return absl::CancelledError();
  };
  const absl::Status status = outbox::Dispatch(options, {subscription}, end.get_token());
  if (*error != 0) {
    return WithDetail(SystemError(*error, "could not write to standard output"),
                      "The events that were not written will come again.");
  }
  return absl::IsDeadlineExceeded(status)
             ? absl::CancelledError("stopped while standard output was full")
             : status;
}

absl::Status RunDispatch(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const outbox::DispatcherOptions options, DispatcherOptionsFromFlags());
  ASSIGN_OR_RETURN(outbox::Subscription subscription, SubscriptionFromFlags());
  if (FLAGS_exec.empty()) return DispatchToOutput(options, std::move(subscription), stop);
  ASSIGN_OR_RETURN(const std::shared_ptr<ShellCommand> command,
                   ShellCommand::Create(FLAGS_exec, WriteLog));
  subscription.handler = [command](const outbox::Event& event, const std::stop_token& give_up) {
    ASSIGN_OR_RETURN(
        const ShellCommand::Exit exit,
        command->Run(event.payload,
                     {absl::StrCat("PGBARGE_EVENT_ID=", event.id),
                      absl::StrCat("PGBARGE_EVENT_ATTEMPT=", event.attempt),
                      "PGBARGE_EVENT_TOPIC=" + event.topic, "PGBARGE_EVENT_KEY=" + event.key,
                      "PGBARGE_EVENT_HEADERS=" + HeadersJson(event)},
                     give_up));
    return exit.status;
  };
  return outbox::Dispatch(options, {subscription}, stop);
}

}  // namespace

Command OutboxDispatchCommand() {
  return {.name = "outbox dispatch",
          .headline = "Prints a topic's events, or runs a command for each.",
          .summary =
              "Serves a subscription, which is created at first use and starts at the oldest event "
              "in the log. Each event is printed as a line of JSON, or given to a command: at "
              "least once, and in order for each key. Several processes can share the work.",
          .example =
              "pgbarge outbox dispatch --database=postgresql://db/shop --subscription=billing "
              "--topic=orders",
          .flags = {{"database", "URI"},
                    {"subscription", "TEXT"},
                    {"topic", "TEXT"},
                    {"exec", "COMMAND"},
                    {"drain", ""},
                    {"concurrency", "N"},
                    {"handler_timeout", "TIME"},
                    {"max_attempts", "N"},
                    {"first_retry_delay", "TIME"},
                    {"longest_retry_delay", "TIME"},
                    {"on_dead", "continue|block"},
                    {"lease", "TIME"},
                    {"poll_interval", "TIME"},
                    {"listen", ""},
                    {"listen_database", "URI"},
                    {"prepared_statements", ""},
                    {"shutdown_timeout", "TIME"}},
          .run = &RunDispatch};
}

}  // namespace pgbarge::cli
