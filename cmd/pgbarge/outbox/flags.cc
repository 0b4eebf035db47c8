#include "cmd/pgbarge/outbox/flags.h"

#include "cmd/cli/flags.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/status.h"
#include "lib/outbox/db/schema.h"

DEFINE_string(database, "",
              "The database with the outbox: a libpq connection string or URI. Default: "
              "$PGBARGE_DATABASE.");
DEFINE_string(topic, "", "The events' topic. Letter case counts.");
DEFINE_string(subscription, "", "The subscription's name. Letter case counts.");

namespace pgbarge::cli {

absl::StatusOr<std::string> Database() {
  return ConnectionString(FLAGS_database, "--database", "PGBARGE_DATABASE");
}

absl::StatusOr<std::string> Topic() {
  RETURN_IF_ERROR(Annotate(outbox::CheckName("topic", FLAGS_topic), "--topic"));
  return FLAGS_topic;
}

absl::StatusOr<std::string> SubscriptionName() {
  RETURN_IF_ERROR(
      Annotate(outbox::CheckName("subscription's name", FLAGS_subscription), "--subscription"));
  return FLAGS_subscription;
}

}  // namespace pgbarge::cli
