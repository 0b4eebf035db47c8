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
