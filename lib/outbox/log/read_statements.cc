#include "lib/outbox/log/read_statements.h"

#include "absl/strings/str_cat.h"
#include "lib/outbox/db/json.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

// nextval() locks its sequence until the transaction ends, so a transaction without that lock owns
// no id gap. One whose xid is not seen with it is changing state, and then nothing is assumed.
constexpr const char* kPublishersHorizonSql = R"(
    WITH locks AS MATERIALIZED (TABLE pg_locks),
    publishers AS MATERIALIZED (
        SELECT own.transactionid AS xid FROM locks drawn
        LEFT JOIN locks own ON own.virtualtransaction = drawn.virtualtransaction
                           AND own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
        WHERE drawn.relation = 'pgbarge_outbox.event_id'::regclass
          AND drawn.database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND drawn.mode = 'RowExclusiveLock')
    SELECT CASE WHEN EXISTS (SELECT FROM publishers WHERE xid IS NULL) THEN pg_snapshot_xmin(seen)
           ELSE coalesce((SELECT open FROM pg_snapshot_xip(seen) open
                          WHERE open::xid IN (TABLE publishers) ORDER BY 1 LIMIT 1),
                         pg_snapshot_xmax(seen)) END
    FROM pg_current_snapshot() seen)";

static_assert(kEventsPerRead == 1000);

// Other topics' and lanes' events come as bare ids, which tell them from id gaps. NULL stands for
// false, as it costs the server less to send.
constexpr const char* kLogSql = R"(
    SELECT id, at, key, headers, payload, lane,
           CASE WHEN (SELECT due FROM pgbarge_outbox.parked
                      WHERE subscription = $1 AND due IS NOT NULL ORDER BY due LIMIT 1) IS NOT NULL
                 AND key IS NOT NULL
                THEN (SELECT true FROM pgbarge_outbox.parked
                      WHERE strand = pgbarge_outbox.strand($1, page.topic, page.key, 0) LIMIT 1) END,
           CASE WHEN total >= $6 THEN true END, topic
    FROM (SELECT event.*, sum(size) OVER (ORDER BY place, id ROWS UNBOUNDED PRECEDING) AS total
          FROM unnest($4::int8[], $5::int8[]) WITH ORDINALITY AS unread(low, high, place),
          LATERAL (SELECT id, at, lane,
                          CASE WHEN is_wanted THEN topic END AS topic,
                          CASE WHEN is_wanted THEN key END AS key,
                          CASE WHEN is_wanted THEN headers::text END AS headers,
                          CASE WHEN is_wanted THEN payload END AS payload,
                          CASE WHEN is_wanted THEN octet_length(payload)
                               + coalesce(octet_length(headers::text), 0) ELSE 0 END AS size
                   FROM (SELECT *, $3::int8 >> lane & 1 = 1 AND topic LIKE ANY ($2::text[]) AS is_wanted
                         FROM pgbarge_outbox.event WHERE id >= low AND id < high
                         ORDER BY id LIMIT 1000) found) event
          ORDER BY place, id LIMIT 1000) page
    WHERE total - size < $6)";

// An event that has failed will likely fail again, so the events behind it are not read. Otherwise
// a key brings up to 100, which leaves room for other keys if it is slow. Column `strand`
// identifies a key's queue, and `place` orders the events within it.
constexpr const char* kParkedSql = R"(
    SELECT id, at, key, headers, payload, lane,
           (SELECT place FROM pgbarge_outbox.parked WHERE strand = page.strand AND place > page.id
            ORDER BY place LIMIT 1),
           attempts, suspect, topic
    FROM (SELECT event.*,
                 sum(size) OVER (ORDER BY first.due, first.id, event.id ROWS UNBOUNDED PRECEDING)
                 AS total
          FROM (SELECT due, id, strand, attempts FROM pgbarge_outbox.parked candidate
                WHERE subscription = $1 AND due <= now() AND $2::int8 >> lane & 1 = 1
                  AND pgbarge_outbox.queue_name(topic, key, id) NOT IN (SELECT unnest($3::text[]))
                  AND id = (SELECT place FROM pgbarge_outbox.parked WHERE strand = candidate.strand
                            ORDER BY place LIMIT 1)
                ORDER BY due LIMIT 1000) first,
          LATERAL (SELECT id, at, key, headers::text, payload, lane, strand, attempts, suspect,
                          topic,
                          octet_length(payload) + coalesce(octet_length(headers::text), 0) AS size
                   FROM pgbarge_outbox.parked WHERE strand = first.strand
                   ORDER BY place LIMIT CASE first.attempts WHEN 0 THEN 100 ELSE 1 END) event
          ORDER BY first.due, first.id, event.id LIMIT 1000) page
    WHERE total - size < $4)";

Attempt AttemptOf(const Rows& rows, int row) {
  return {.event = EventOf(rows, row),
          .lane = static_cast<int>(rows.Int(row, 5)),
          .has_other_parked = rows.Bool(row, 6)};
}

}  // namespace

Statement HorizonStatement(Horizon horizon) {
  return {horizon == Horizon::kPublishers ? kPublishersHorizonSql
                                          : "SELECT pg_snapshot_xmin(pg_current_snapshot())"};
}

Statement LogStatement(const Subscription& subscription, const std::string& patterns,
                       const IdSet& unread, Lanes lanes, size_t bytes) {
  std::vector<int64_t> begins;
  std::vector<int64_t> ends;
  for (const IdSet::Range& range : unread.ranges()) {
    begins.push_back(range.begin);
    ends.push_back(range.end);
  }
  return {kLogSql,
          {subscription.name, patterns, absl::StrCat(lanes.to_ullong()), pg::ArrayLiteral(begins),
           pg::ArrayLiteral(ends), absl::StrCat(bytes)}};
}

Event EventOf(const Rows& rows, int row) {
  return {.id = rows.Int(row, 0),
          .published = rows.Time(row, 1),
          .topic = std::string(rows.Text(row, rows.width() - 1)),
          .key = std::string(rows.Text(row, 2)),
          .headers = ParseHeaders(rows.Text(row, 3)),
          .payload = std::string(rows.Text(row, 4))};
}

Page PageOf(Rows result) {
  Page page = {std::move(result)};
  const Rows& rows = page.rows;
  page.events_read.reserve(rows.size());
  for (int i = 0; i < rows.size(); ++i) {
    page.events_read.push_back({.id = rows.Int(i, 0),
                                .lane = static_cast<int>(rows.Int(i, 5)),
                                .is_wanted = !rows.IsNull(i, 4)});
    page.has_parked_key |= rows.Bool(i, 6);
  }
  if (rows.size() == kEventsPerRead || (rows.size() > 0 && rows.Bool(rows.size() - 1, 7))) {
    page.covered_end = page.events_read.back().id + 1;
  }
  return page;
}

std::vector<Attempt> AttemptsOf(const Page& page, const std::vector<int64_t>& ids) {
  std::vector<Attempt> attempts;
  attempts.reserve(ids.size());
  for (int row = 0; attempts.size() < ids.size(); ++row) {
    if (page.events_read[row].id != ids[attempts.size()]) continue;
    attempts.push_back(AttemptOf(page.rows, row));
  }
  return attempts;
}

Statement ParkedStatement(const Subscription& subscription, Lanes lanes, size_t bytes,
                          const std::vector<std::string>& busy_queues) {
  return {kParkedSql,
          {subscription.name, absl::StrCat(lanes.to_ullong()), pg::ArrayLiteral(busy_queues),
           absl::StrCat(bytes)}};
}

std::vector<Attempt> ParkedOf(const Rows& rows) {
  std::vector<Attempt> attempts;
  for (int i = 0; i < rows.size(); ++i) {
    Attempt& attempt = attempts.emplace_back(AttemptOf(rows, i));
    attempt.event.attempt = static_cast<int>(rows.Int(i, 7)) + 1;
    attempt.is_parked = true;
    attempt.is_suspect = rows.Bool(i, 8);
  }
  return attempts;
}

}  // namespace pgbarge::outbox
