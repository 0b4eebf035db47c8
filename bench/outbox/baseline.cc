#include <condition_variable>
#include <thread>

#include "absl/strings/str_cat.h"
#include "bench/outbox/implementation.h"
#include "bench/outbox/plain_client.h"
#include "lib/base/mutex.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kSchemaSql = R"(
    CREATE TABLE event (id bigserial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(),
                        topic text NOT NULL, key text, headers jsonb, payload text NOT NULL);
    CREATE TABLE subscription (topic text, name text, PRIMARY KEY (topic, name));
    CREATE TABLE delivery (subscription text, event int8 REFERENCES event, key text,
                           attempts int NOT NULL DEFAULT 0, due timestamptz NOT NULL DEFAULT now(),
                           PRIMARY KEY (subscription, event)) WITH (fillfactor = 80);
    CREATE INDEX ON delivery (subscription, key, event) WHERE key IS NOT NULL;
    INSERT INTO subscription VALUES ('orders', 'billing'))";

// The lock gives it the same promise of commit order for each key.
constexpr const char* kPublishSql = R"(
    WITH added AS (INSERT INTO event (topic, key, payload)
                   SELECT 'orders', nullif($1, ''), $2 FROM pg_advisory_xact_lock(hashtext(nullif($1, '')))
                   RETURNING id, topic, key)
    INSERT INTO delivery SELECT name, id, key FROM added JOIN subscription USING (topic))";

constexpr const char* kClaimSql = R"(
    UPDATE delivery SET attempts = attempts + 1, due = now() + '30 s'
    WHERE subscription = 'billing' AND event = ANY (ARRAY(
        SELECT event FROM delivery candidate
        WHERE subscription = 'billing' AND due <= now()
          AND (key IS NULL OR event = (SELECT min(event) FROM delivery
                                       WHERE subscription = 'billing' AND key = candidate.key))
        ORDER BY event LIMIT 10 FOR UPDATE SKIP LOCKED))
    RETURNING event, (SELECT payload FROM event WHERE id = delivery.event))";

constexpr const char* kCompleteSql =
    "DELETE FROM delivery WHERE subscription = 'billing' AND event = ANY ($1)";

class Baseline : public Implementation {
 public:
  explicit Baseline(BaselineOptions options) : options_(options) {}

  absl::Status Install(const std::string& database) override {
    database_ = database;
    ASSIGN_OR_RETURN(pg::Connection admin, pg::Connection::Open({.connection_string = database}));
    return admin.Run(kSchemaSql);
  }

  absl::StatusOr<Publish> Connect() override {
    ASSIGN_OR_RETURN(const auto client, Open());
    return [this, client](const std::string& key, const std::string& payload) {
      absl::Status status;
      if (!options_.autocommits) status.Update(client->Run("BEGIN").status());
      status.Update(client->Run(kPublishSql, {key.c_str(), payload.c_str()}).status());
      if (options_.notifies) status.Update(client->Run("NOTIFY outbox").status());
      if (!options_.autocommits) status.Update(client->Run("COMMIT").status());
      return status;
    };
  }

  std::string BulkSql(const std::string& rows) const override {
    return absl::StrCat(
        "WITH added AS (INSERT INTO event (topic, key, payload) SELECT 'orders', key, payload "
        "FROM ",
        rows, " RETURNING id, key) INSERT INTO delivery SELECT 'billing', id, key FROM added");
  }

  absl::Status Dispatch(const Handle& handle, const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const auto listener, Open());
    RETURN_IF_ERROR(listener->Run("LISTEN outbox").status());
    const std::jthread listening(
        [&](const std::stop_token& done) { listener->Listen([this] { Wake(); }, done); });
    return RunInParallel(kHandlerThreads, stop,
                         [&](const std::stop_token& done) { return Work(handle, done); });
  }

 private:
  // Its plans must not go bad as its tables grow, either.
  absl::StatusOr<std::shared_ptr<PlainClient>> Open() const {
    return PlainClient::Open(
        database_ + "?options=-cenable_seqscan%3Doff%20-cenable_bitmapscan%3Doff%20-cjit%3Doff");
  }

  void Wake() {
    const MutexLock lock(mutex_);
    has_news_ = true;
    news_.notify_one();
  }

  absl::Status Work(const Handle& handle, const std::stop_token& stop) {
    ASSIGN_OR_RETURN(const auto client, Open());
    while (!stop.stop_requested()) {
      ASSIGN_OR_RETURN(const pg::Result claimed, client->Run(kClaimSql));
      if (claimed.empty()) {
        MutexLock lock(mutex_);
        news_.wait_for(lock, stop, std::chrono::milliseconds(200),
                       [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                         return std::exchange(has_news_, false);
                       });
        continue;
      }
      std::vector<int64_t> ids;
      for (const pg::Row row : claimed.rows()) {
        handle(row.Text(1));
        ids.push_back(row.Int(0));
      }
      RETURN_IF_ERROR(client->Run(kCompleteSql, {pg::ArrayLiteral(ids).c_str()}).status());
    }
    return absl::OkStatus();
  }

  const BaselineOptions options_;
  std::string database_;
  Mutex mutex_;
  std::condition_variable_any news_;
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::unique_ptr<Implementation> NewBaseline(BaselineOptions options) {
  return std::make_unique<Baseline>(options);
}

}  // namespace pgbarge::bench
