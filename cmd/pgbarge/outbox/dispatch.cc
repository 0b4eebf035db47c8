#include <sysexits.h>

#include "absl/strings/str_cat.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/destination_flags.h"
#include "cmd/pgbarge/outbox/flags.h"
#include "cmd/pgbarge/outbox/json.h"
#include "cmd/pgbarge/outbox/metrics.h"
#include "cmd/pgbarge/outbox/relay.h"
#include "cmd/pgbarge/progress/console.h"
#include "lib/base/shell_command.h"
#include "lib/base/status.h"
#include "lib/outbox/dispatcher.h"

DECLARE_string(metrics_listen);
DEFINE_bool(wait_out_outages, true,
            "While every attempt fails, back off as a whole and count none.");
DEFINE_string(exec, "",
              "A shell command to run for each event, instead of printing it. The payload is on "
              "its standard input, and the rest in $PGBARGE_EVENT_ID, _TOPIC, _KEY, _HEADERS and "
              "_ATTEMPT. An exit code other than 0 is a failed attempt, and 65 says that the event "
              "is at fault.");
DEFINE_bool(drain, false,
            "Exit once no event is left, but for dead ones and those they block. The exit code is "
            "1 if any has died.");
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
  ASSIGN_OR_RETURN(const bool blocks, ParseChoice<bool>("--on-dead", FLAGS_on_dead,
                                                        {{"continue", false}, {"block", true}}));
  if (WasGiven("exec") && WasGiven("to"))
    return absl::InvalidArgumentError("give either --exec or --to");
  // A script's empty variable must not send the events to standard output.
  if (FLAGS_exec.empty() && WasGiven("exec")) {
    return absl::InvalidArgumentError("--exec is empty; to print the events, leave it out");
  }
  outbox::Subscription subscription = {.concurrency = FLAGS_concurrency,
                                       .max_attempts = FLAGS_max_attempts,
                                       .block_key_when_dead = blocks,
                                       .wait_out_outages = FLAGS_wait_out_outages,
                                       .start = FLAGS_start};
  ASSIGN_OR_RETURN(subscription.name, SubscriptionName());
  ASSIGN_OR_RETURN(subscription.topic, Topics());
  ASSIGN_OR_RETURN(subscription.handler_timeout,
                   Annotate(ParseDuration(FLAGS_handler_timeout), "--handler-timeout"));
  ASSIGN_OR_RETURN(subscription.first_retry_delay,
                   Annotate(ParseDuration(FLAGS_first_retry_delay), "--first-retry-delay"));
  ASSIGN_OR_RETURN(subscription.longest_retry_delay,
                   Annotate(ParseDuration(FLAGS_longest_retry_delay), "--longest-retry-delay"));
  return subscription;
}

absl::Status DispatchToCommand(const outbox::DispatcherOptions& options,
                               outbox::Subscription subscription, const std::stop_token& stop) {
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
    return exit.code == EX_DATAERR ? WithCode(exit.status, absl::StatusCode::kInvalidArgument)
                                   : exit.status;
  };
  return outbox::Dispatch(options, {subscription}, stop);
}

absl::Status RunDispatch(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const outbox::DispatcherOptions options, DispatcherOptionsFromFlags());
  ASSIGN_OR_RETURN(const outbox::Subscription subscription, SubscriptionFromFlags());
  std::jthread watch;
  if (!FLAGS_metrics_listen.empty()) {
    ASSIGN_OR_RETURN(
        watch, Annotate(ServeDispatchMetrics(FLAGS_metrics_listen, options.database, subscription),
                        "--metrics-listen"));
  }
  if (FLAGS_exec.empty()) {
    ASSIGN_OR_RETURN(const sinks::SinkOptions sink, DestinationFromFlags());
    RETURN_IF_ERROR(DispatchTo(options, subscription, sink, stop));
  } else {
    RETURN_IF_ERROR(DispatchToCommand(options, subscription, stop));
  }
  const uint64_t dead = subscription.counters->died - subscription.counters->revived;
  if (!options.drain || dead == 0) return absl::OkStatus();
  return Refusal(absl::StrCat(Count(dead, "event"), " died in this drain"),
                 "pgbarge outbox dead shows why, and pgbarge outbox redrive tries again.");
}

}  // namespace

Command OutboxDispatchCommand() {
  Command command = {
      .name = "outbox dispatch",
      .headline = "Sends events to a broker, a webhook, a file or a command.",
      .summary =
          "Serves a subscription, which is created at first use. Each event is printed as a line "
          "of JSON, sent to a destination, or given to a command: at "
          "least once, and in order for each key. Several processes can share the work.",
      .example =
          "pgbarge outbox dispatch --database=postgresql://db/shop --subscription=billing "
          "--topic=orders",
      .flags = {{"database", "URI"},
                {"subscription", "TEXT"},
                TopicFlag(),
                {"start", "PLACE"},
                {"exec", "COMMAND"},
                {"drain", ""},
                {"concurrency", "N"},
                {"handler_timeout", "TIME"},
                {"max_attempts", "N"},
                {"first_retry_delay", "TIME"},
                {"longest_retry_delay", "TIME"},
                {"on_dead", "continue|block"},
                {"wait_out_outages", ""},
                {"lease", "TIME"},
                {"poll_interval", "TIME"},
                {"listen", ""},
                {"listen_database", "URI"},
                {"prepared_statements", ""},
                {"shutdown_timeout", "TIME"},
                {"metrics_listen", "HOST:PORT"}},
      .run = &RunDispatch,
      .on_hangup = &RotateFile};
  const std::vector<Command::Flag> destination = DestinationFlags();
  command.flags.insert(command.flags.begin() + 4, destination.begin(), destination.end());
  return command;
}

}  // namespace pgbarge::cli
