#include "cmd/pgbarge/outbox/json.h"

#include "cmd/pgbarge/report.h"

namespace pgbarge::cli {
namespace {

std::string Timestamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone());
}

Json Fields(const outbox::Event& event) {
  return {{"id", event.id},
          {"topic", event.topic},
          {"key", event.key.empty() ? Json() : Json(event.key)},
          {"payload", event.payload},
          {"headers", event.headers},
          {"published", Timestamp(event.published)},
          {"attempt", event.attempt}};
}

}  // namespace

std::string JsonLine(const outbox::Event& event) { return Fields(event).dump(); }

std::string JsonLine(const outbox::DeadLetter& letter) {
  Json fields = {{"subscription", letter.subscription}};
  fields.update(Fields(letter.event));
  fields.update({{"error", letter.error},
                 {"died", Timestamp(letter.died)},
                 {"blocks_key", letter.blocks_key}});
  return fields.dump();
}

std::string HeadersJson(const outbox::Event& event) { return Json(event.headers).dump(); }

void PrintJson(const outbox::OutboxStatus& status) {
  Json subscriptions = Json::array();
  for (const outbox::SubscriptionStatus& one : status.subscriptions) {
    subscriptions.push_back({{"name", one.name},
                             {"topic", one.topic},
                             {"workers", one.workers},
                             {"pending", one.pending},
                             {"parked", one.parked},
                             {"dead", one.dead},
                             {"lag_seconds", absl::ToDoubleSeconds(one.lag)},
                             {"holds_log", one.holds_log}});
  }
  PrintJson(Json{{"retention_seconds", absl::ToDoubleSeconds(status.retention)},
                 {"log_bytes", status.log_bytes},
                 {"subscriptions", subscriptions}});
}

}  // namespace pgbarge::cli
