#include "lib/outbox/admin.h"

#include <set>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/db/schema.h"
#include "lib/outbox/log/read_statements.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

constexpr const char* kLogStatusSql = R"(
    SELECT (extract(epoch FROM retention) * 1000000)::int8,
           (SELECT sum(pg_total_relation_size(relid))::int8
            FROM pg_partition_tree('pgbarge_outbox.event'))
    FROM pgbarge_outbox.ring)";

constexpr const char* kSubscriptionsSql = R"(
    SELECT name, topic,
           (SELECT count(*) FROM pgbarge_outbox.worker WHERE subscription = name AND expires > now()),
           pending.count, parked.count,
           (SELECT count(*) FROM pgbarge_outbox.dead WHERE subscription = name),
           (extract(epoch FROM greatest(now() - least(pending.oldest, parked.oldest), '0'))
            * 1000000)::int8,
           (SELECT at < now() - (SELECT retention FROM pgbarge_outbox.ring)
            FROM pgbarge_outbox.event
            WHERE id >= (SELECT min(lower(unfinished)) FROM pgbarge_outbox.progress
                         WHERE subscription = name)
            ORDER BY id LIMIT 1)
    FROM pgbarge_outbox.subscription,
    LATERAL (SELECT count(*), min(at) AS oldest FROM pgbarge_outbox.pending
             WHERE subscription = name) pending,
    LATERAL (SELECT count(*), min(at) AS oldest FROM pgbarge_outbox.parked
             WHERE subscription = name AND due IS DISTINCT FROM 'infinity') parked
    ORDER BY name)";

// Reads dead events in pages of 100, or of a few megabytes.
constexpr const char* kDeadSql = R"(
    SELECT id, at, key, headers::text, payload, attempts, error, died,
           EXISTS (SELECT FROM pgbarge_outbox.parked WHERE subscription = $1 AND id = page.id),
           topic
    FROM (SELECT *, sum(octet_length(payload)) OVER (ORDER BY id) AS total
          FROM pgbarge_outbox.dead WHERE subscription = $1 AND id > $2 ORDER BY id LIMIT 100) page
    WHERE total - octet_length(payload) < 4000000)";

constexpr const char* kNotDeadSql = R"(
    SELECT wanted FROM unnest($2::int8[]) wanted
    WHERE NOT EXISTS (SELECT FROM pgbarge_outbox.dead WHERE subscription = $1 AND id = wanted))";

using SubscriptionNames = std::set<std::string>;

absl::StatusOr<Connection> Open(const std::string& database, const std::stop_token& stop) {
  Connection connection(Endpoint(database, /*prepared_statements=*/false), {.stop = stop});
  RETURN_IF_ERROR(CheckSchema(connection));
  return connection;
}

absl::StatusOr<SubscriptionNames> ListSubscriptions(Connection& connection) {
  ASSIGN_OR_RETURN(const Rows rows,
                   connection.Transact(Statement{"SELECT name FROM pgbarge_outbox.subscription"}));
  SubscriptionNames names;
  for (int i = 0; i < rows.size(); ++i) names.emplace(rows.Text(i, 0));
  return names;
}

absl::StatusOr<SubscriptionNames> FindSubscription(Connection& connection,
                                                   const std::string& name) {
  ASSIGN_OR_RETURN(const SubscriptionNames all, ListSubscriptions(connection));
  if (const auto found = all.find(name); found != all.end()) return SubscriptionNames{*found};
  return WithHint(absl::NotFoundError(absl::StrFormat("there is no subscription \"%s\"", name)),
                  "pgbarge outbox status lists them. Letter case counts.");
}

absl::Status VisitDead(Connection& connection, const std::string& subscription,
                       const std::function<absl::Status(const DeadLetter&)>& visit) {
  for (int64_t last = 0;;) {
    ASSIGN_OR_RETURN(const Rows rows,
                     connection.Transact(Statement{kDeadSql, {subscription, absl::StrCat(last)}}));
    if (rows.size() == 0) return absl::OkStatus();
    for (int i = 0; i < rows.size(); ++i) {
      DeadLetter letter = {.subscription = subscription,
                           .event = EventOf(rows, i),
                           .error = std::string(rows.Text(i, 6)),
                           .died = rows.Time(i, 7),
                           .blocks_key = rows.Bool(i, 8)};
      letter.event.attempt = static_cast<int>(rows.Int(i, 5));
      last = letter.event.id;
      RETURN_IF_ERROR(visit(letter));
    }
  }
}

absl::StatusOr<int64_t> ReleaseDead(const std::string& database, const std::string& subscription,
                                    const std::vector<int64_t>& ids, bool is_redrive,
                                    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  RETURN_IF_ERROR(FindSubscription(connection, subscription).status());
  const std::string array = pg::ArrayLiteral(ids);
  ASSIGN_OR_RETURN(const Rows living,
                   connection.Transact(Statement{kNotDeadSql, {subscription, array}}));
  if (living.size() > 0) {
    return WithHint(absl::NotFoundError(absl::StrFormat("subscription \"%s\" has no dead event %d",
                                                        subscription, living.Int(0, 0))),
                    "pgbarge outbox dead lists them.");
  }
  ASSIGN_OR_RETURN(const Rows count,
                   connection.Transact(Statement{
                       "SELECT pgbarge_outbox.release_dead($1, nullif($2::int8[], '{}'), $3)",
                       {subscription, array, is_redrive ? "t" : "f"}}));
  return count.Int(0, 0);
}

// Runs a function of the schema that returns a count. Its first parameter is a subscription's name.
absl::StatusOr<int64_t> ChangeSubscription(const std::string& database, Statement statement,
                                           const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  RETURN_IF_ERROR(FindSubscription(connection, statement.parameters[0]).status());
  ASSIGN_OR_RETURN(const Rows count, connection.Transact(std::move(statement)));
  return count.Int(0, 0);
}

}  // namespace

absl::StatusOr<OutboxStatus> ReadStatus(const std::string& database, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  ASSIGN_OR_RETURN(const Rows log, connection.Transact(Statement{kLogStatusSql}));
  ASSIGN_OR_RETURN(const Rows rows, connection.Transact(Statement{kSubscriptionsSql}));
  OutboxStatus status = {.retention = absl::Microseconds(log.Int(0, 0)),
                         .log_bytes = log.Int(0, 1)};
  for (int i = 0; i < rows.size(); ++i) {
    status.subscriptions.push_back({.name = std::string(rows.Text(i, 0)),
                                    .topic = std::string(rows.Text(i, 1)),
                                    .workers = static_cast<int>(rows.Int(i, 2)),
                                    .pending = rows.Int(i, 3),
                                    .parked = rows.Int(i, 4),
                                    .dead = rows.Int(i, 5),
                                    .lag = absl::Microseconds(rows.Int(i, 6)),
                                    .holds_log = rows.Bool(i, 7)});
  }
  return status;
}

absl::Status ListDead(const std::string& database, const std::string& subscription,
                      const std::function<absl::Status(const DeadLetter&)>& visit,
                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  ASSIGN_OR_RETURN(const SubscriptionNames names, subscription.empty()
                                                      ? ListSubscriptions(connection)
                                                      : FindSubscription(connection, subscription));
  for (const std::string& name : names) RETURN_IF_ERROR(VisitDead(connection, name, visit));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Redrive(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop) {
  return ReleaseDead(database, subscription, ids, /*is_redrive=*/true, stop);
}

absl::StatusOr<int64_t> Discard(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop) {
  return ReleaseDead(database, subscription, ids, /*is_redrive=*/false, stop);
}

absl::StatusOr<bool> Subscribe(const std::string& database, const std::string& subscription,
                               const std::string& topics, const std::string& start,
                               const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckName("subscription's name", subscription));
  RETURN_IF_ERROR(CheckTopics(topics));
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  ASSIGN_OR_RETURN(
      const Rows is_new,
      Annotate(connection.Transact(Statement{"SELECT pgbarge_outbox.subscribe($1, $2, $3)",
                                             {subscription, topics, start}}),
               absl::StrFormat("subscription \"%s\"", subscription)));
  return is_new.Bool(0, 0);
}

absl::StatusOr<int64_t> Replay(const std::string& database, const std::string& subscription,
                               const std::string& start, const std::stop_token& stop) {
  return ChangeSubscription(database,
                            {"SELECT pgbarge_outbox.replay($1, $2)", {subscription, start}}, stop);
}

absl::StatusOr<int64_t> Purge(const std::string& database, const std::string& subscription,
                              const std::stop_token& stop) {
  return ChangeSubscription(database, {"SELECT pgbarge_outbox.purge($1)", {subscription}}, stop);
}

absl::StatusOr<int64_t> PurgeLog(const std::string& database, absl::Duration older_than,
                                 const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  ASSIGN_OR_RETURN(const Rows count,
                   connection.Transact(Statement{"SELECT pgbarge_outbox.purge_log($1)",
                                                 {IntervalParameter(older_than)}}));
  return count.Int(0, 0);
}

absl::Status Unsubscribe(const std::string& database, const std::string& subscription,
                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Connection connection, Open(database, stop));
  RETURN_IF_ERROR(FindSubscription(connection, subscription).status());
  return Annotate(
      connection.Transact(Statement{"SELECT pgbarge_outbox.unsubscribe($1)", {subscription}})
          .status(),
      absl::StrFormat("cannot remove subscription \"%s\"", subscription));
}

}  // namespace pgbarge::outbox
