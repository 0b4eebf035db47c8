#include "cmd/pgbarge/outbox/flags.h"

#include "absl/algorithm/container.h"
#include "cmd/cli/flags.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/status.h"
#include "lib/outbox/db/schema.h"

DEFINE_string(database, "",
              "The database with the outbox: a libpq connection string or URI. Default: "
              "$PGBARGE_DATABASE.");
DEFINE_string(topic, "",
              "The topics, with commas between them. A * stands for any text. Letter case counts.");
DEFINE_string(start, "oldest",
              "Where a new subscription starts: oldest, now, an event's id, or a time.");
DEFINE_string(subscription, "", "The subscription's name. Letter case counts.");

namespace pgbarge::cli {

absl::StatusOr<std::string> Database() {
  return ConnectionString(FLAGS_database, "--database", "PGBARGE_DATABASE");
}

Command::Flag TopicFlag(std::string description) {
  return {.name = "topic",
          .value_name = "TEXT",
          .description = std::move(description),
          .is_repeatable = true};
}

absl::StatusOr<std::string> Topics() {
  std::vector<std::string> lists;
  for (const std::string& list : SplitRules(FLAGS_topic)) {
    RETURN_IF_ERROR(Annotate(outbox::CheckTopics(list), "--topic"));
    if (!absl::c_linear_search(lists, list)) lists.push_back(list);
  }
  std::string all = absl::StrJoin(lists, ",");
  RETURN_IF_ERROR(Annotate(outbox::CheckTopics(all), "--topic"));
  return all;
}

absl::StatusOr<std::string> SubscriptionName() {
  RETURN_IF_ERROR(
      Annotate(outbox::CheckName("subscription's name", FLAGS_subscription), "--subscription"));
  return FLAGS_subscription;
}

}  // namespace pgbarge::cli
