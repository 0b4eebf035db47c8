#include "lib/outbox/admin.h"

#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/outbox/flags.h"
#include "cmd/pgbarge/outbox/json.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/outbox/install.h"

DECLARE_bool(json);
DEFINE_string(retention, "",
              "How long events stay in the log at least. Default: as it is, and at first 24h.");
DEFINE_bool(force, false, "Go on even if the outbox is in use.");
DEFINE_string(from, "", "The first event that comes again: oldest, an event's id, or a time.");
DEFINE_string(older_than, "", "Delete the events of this age that every subscription has passed.");
DEFINE_string(id, "", "Only the dead events with these ids. Default: all.");
DEFINE_bool(discard, false, "Delete them for good instead, so that keys that they block go on.");

namespace pgbarge::cli {
namespace {

// Exit code 0 must mean that it was done.
template <absl::Status (*run)(const std::string& database, const std::stop_token& stop)>
absl::Status OnDatabase(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string database, Database());
  const absl::Status status = run(database, stop);
  return absl::IsCancelled(status) ? Refusal("interrupted", "Run the same command again.") : status;
}

absl::Status Install(const std::string& database, const std::stop_token& stop) {
  outbox::InstallOptions options = {.database = database};
  if (!FLAGS_retention.empty()) {
    ASSIGN_OR_RETURN(options.retention, Annotate(ParseDuration(FLAGS_retention), "--retention"));
  }
  RETURN_IF_ERROR(outbox::Install(options, stop));
  std::cout << "schema pgbarge_outbox is installed\n";
  return absl::OkStatus();
}

absl::Status ShowStatus(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const outbox::OutboxStatus status, outbox::ReadStatus(database, stop));
  if (FLAGS_json) {
    PrintJson(status);
    return absl::OkStatus();
  }
  std::cout << absl::StreamFormat(
      "log: %s, kept for at least %s; %s\n", FormatByteSize(status.log_bytes),
      absl::FormatDuration(status.retention), Count(status.subscriptions.size(), "subscription"));
  for (const outbox::SubscriptionStatus& one : status.subscriptions) {
    std::cout << absl::StreamFormat("%s, on topic %s: %s, %d pending, %d parked, %d dead, lag %s\n",
                                    Printable(one.name), Printable(one.topic),
                                    Count(one.workers, "dispatcher"), one.pending, one.parked,
                                    one.dead, FormatSpan(one.lag));
    if (!one.holds_log) continue;
    std::cout << "warning: subscription \"" << Printable(one.name)
              << "\" holds the log, which grows until it catches up\n"
                 "    fix: Run its dispatcher, or remove it with pgbarge outbox unsubscribe.\n";
  }
  return absl::OkStatus();
}

absl::Status ShowDead(const std::string& database, const std::stop_token& stop) {
  const auto print = [](const outbox::DeadLetter& letter) {
    if (std::cout << JsonLine(letter) << std::endl) return absl::OkStatus();
    return absl::FailedPreconditionError("could not write to standard output");
  };
  return outbox::ListDead(database, FLAGS_subscription, print, stop);
}

absl::StatusOr<std::vector<int64_t>> ChosenIds() {
  std::vector<int64_t> ids;
  for (const std::string& item : SplitList(FLAGS_id)) {
    if (!absl::SimpleAtoi(item, &ids.emplace_back())) {
      return absl::InvalidArgumentError(absl::StrFormat("--id: \"%s\" is not an event's id", item));
    }
  }
  // A script's empty variable must not stand for all.
  if (ids.empty() && WasGiven("id")) {
    return absl::InvalidArgumentError("--id is empty; for all dead events, leave it out");
  }
  return ids;
}

absl::Status Redrive(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string subscription, SubscriptionName());
  ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ChosenIds());
  ASSIGN_OR_RETURN(const int64_t count, (FLAGS_discard ? &outbox::Discard : &outbox::Redrive)(
                                            database, subscription, ids, stop));
  std::cout << (FLAGS_discard ? "discarded " : "redrove ") << Count(count, "event") << "\n";
  return absl::OkStatus();
}

absl::Status Subscribe(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string subscription, SubscriptionName());
  ASSIGN_OR_RETURN(const std::string topics, Topics());
  ASSIGN_OR_RETURN(const bool is_new,
                   outbox::Subscribe(database, subscription, topics, FLAGS_start, stop));
  std::cout << "subscription \"" << Printable(subscription)
            << (is_new ? "\" is created\n" : "\" exists, and stays where it is\n");
  return absl::OkStatus();
}

absl::Status Replay(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string subscription, SubscriptionName());
  if (FLAGS_from.empty())
    return absl::InvalidArgumentError("--from is missing; give oldest, an event's id, or a time");
  ASSIGN_OR_RETURN(const int64_t count, outbox::Replay(database, subscription, FLAGS_from, stop));
  std::cout << "subscription \"" << Printable(subscription) << "\" now has "
            << Count(count, "pending event") << "\n";
  return absl::OkStatus();
}

absl::Status Purge(const std::string& database, const std::stop_token& stop) {
  if (WasGiven("subscription") == WasGiven("older_than")) {
    return absl::InvalidArgumentError(
        "give either --subscription, to discard its backlog, or --older-than, to delete finished "
        "events from the log");
  }
  int64_t count = 0;
  if (WasGiven("subscription")) {
    ASSIGN_OR_RETURN(const std::string subscription, SubscriptionName());
    ASSIGN_OR_RETURN(count, outbox::Purge(database, subscription, stop));
  } else {
    ASSIGN_OR_RETURN(const absl::Duration age,
                     Annotate(ParseDuration(FLAGS_older_than), "--older-than"));
    ASSIGN_OR_RETURN(count, outbox::PurgeLog(database, age, stop));
  }
  std::cout << "purged " << Count(count, "event") << "\n";
  return absl::OkStatus();
}

absl::Status Uninstall(const std::string& database, const std::stop_token& stop) {
  RETURN_IF_ERROR(outbox::Uninstall({.database = database, .force = FLAGS_force}, stop));
  std::cout << "the outbox is not installed any more\n";
  return absl::OkStatus();
}

absl::Status Unsubscribe(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string subscription, SubscriptionName());
  RETURN_IF_ERROR(outbox::Unsubscribe(database, subscription, stop));
  std::cout << "removed subscription \"" << Printable(subscription) << "\"\n";
  return absl::OkStatus();
}

}  // namespace

Command OutboxInstallCommand() {
  return {.name = "outbox install",
          .headline = "Creates or upgrades the outbox's schema.",
          .summary = "Creates schema pgbarge_outbox, or upgrades it. It can be run again.",
          .example = "pgbarge outbox install --database=postgresql://db/shop --retention=72h",
          .flags = {{"database", "URI"}, {"retention", "TIME"}},
          .run = &OnDatabase<&Install>};
}

Command OutboxStatusCommand() {
  return {.name = "outbox status",
          .headline = "Shows how far behind each subscription is.",
          .summary =
              "Shows the size of the log, and each subscription's dispatchers, backlog and "
              "failures. It names those for which the log is kept past its retention time.",
          .example = "pgbarge outbox status --database=postgresql://db/shop",
          .flags = {{"database", "URI"}, {"json", "", "Print one JSON object."}},
          .run = &OnDatabase<&ShowStatus>};
}

Command OutboxDeadCommand() {
  return {.name = "outbox dead",
          .headline = "Lists the events that have used up their attempts.",
          .summary = "Prints a line of JSON for each dead event, with its last error.",
          .example = "pgbarge outbox dead --database=postgresql://db/shop --subscription=billing",
          .flags = {{"database", "URI"}, {"subscription", "TEXT", "Only this subscription's."}},
          .run = &OnDatabase<&ShowDead>};
}

Command OutboxRedriveCommand() {
  return {
      .name = "outbox redrive",
      .headline = "Gives dead events another chance.",
      .summary = "Gives a subscription's dead events a fresh set of attempts.",
      .example = "pgbarge outbox redrive --database=postgresql://db/shop --subscription=billing",
      .flags = {{"database", "URI"}, {"subscription", "TEXT"}, {"id", "IDS"}, {"discard", ""}},
      .run = &OnDatabase<&Redrive>};
}

Command OutboxSubscribeCommand() {
  return {.name = "outbox subscribe",
          .headline = "Creates a subscription.",
          .summary =
              "Creates a subscription, for which events are kept from now on. dispatch does that "
              "too, at first use.",
          .example = "pgbarge outbox subscribe --subscription=audit --topic='orders.*' --start=now",
          .flags = {{"database", "URI"}, {"subscription", "TEXT"}, TopicFlag(), {"start", "PLACE"}},
          .run = &OnDatabase<&Subscribe>};
}

Command OutboxReplayCommand() {
  return {.name = "outbox replay",
          .headline = "Makes a subscription's events come again.",
          .summary =
              "Makes the events that the log still has come again, from an id or a time on. Stop "
              "the subscription's dispatchers first.",
          .example = "pgbarge outbox replay --subscription=billing --from='2027-01-31 14:00+01'",
          .flags = {{"database", "URI"}, {"subscription", "TEXT"}, {"from", "PLACE"}},
          .run = &OnDatabase<&Replay>};
}

Command OutboxPurgeCommand() {
  return {.name = "outbox purge",
          .headline = "Discards a backlog, or deletes finished events.",
          .summary =
              "Discards the events that a subscription has yet to handle, or deletes finished "
              "events from the log before their retention time is over.",
          .example = "pgbarge outbox purge --database=postgresql://db/shop --older-than=1h",
          .flags = {{"database", "URI"},
                    {"subscription", "TEXT", "Discard its pending, parked and dead events."},
                    {"older_than", "TIME"}},
          .run = &OnDatabase<&Purge>};
}

Command OutboxUninstallCommand() {
  return {.name = "outbox uninstall",
          .headline = "Removes the outbox's schema.",
          .summary =
              "Drops schema pgbarge_outbox. It refuses while there are dispatchers, events that "
              "are not handled, or routines that use it.",
          .example = "pgbarge outbox uninstall --database=postgresql://db/shop",
          .flags = {{"database", "URI"}, {"force", "", "Go on even then."}},
          .run = &OnDatabase<&Uninstall>};
}

Command OutboxUnsubscribeCommand() {
  return {.name = "outbox unsubscribe",
          .headline = "Removes a subscription.",
          .summary =
              "Removes a subscription with its progress, and its parked and dead events. Stop its "
              "dispatchers first.",
          .example =
              "pgbarge outbox unsubscribe --database=postgresql://db/shop --subscription=billing",
          .flags = {{"database", "URI"}, {"subscription", "TEXT"}},
          .run = &OnDatabase<&Unsubscribe>};
}

}  // namespace pgbarge::cli
