#include "lib/outbox/log/worker_store.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/outbox/db/json.h"
#include "lib/outbox/db/schema.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

constexpr const char* kCheckpointSql = R"(
    SELECT pgbarge_outbox.checkpoint($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14))";

constexpr const char* kIsDrainedSql = R"(
    SELECT NOT EXISTS (SELECT FROM pgbarge_outbox.pending WHERE subscription = $1)
       AND (SELECT due FROM pgbarge_outbox.parked first WHERE subscription = $1 AND due < 'infinity'
              AND id = (SELECT place FROM pgbarge_outbox.parked WHERE strand = first.strand
                        ORDER BY place LIMIT 1)
            ORDER BY due LIMIT 1) IS NULL)";

// An array literal with one value from each of `items`.
template <typename Item, typename Function>
std::string Column(const std::vector<Item>& items, Function value_of) {
  return pg::ArrayLiteral(
      Collect(items, [&](const Item& item) { return absl::StrCat(value_of(item)); }));
}

const char* KindName(const Failure& failure) {
  return std::array{
      "retry", "suspect", "dead", "block", "retry", "retry"}[static_cast<int>(failure.kind)];
}

}  // namespace

WorkerStore::WorkerStore(const Endpoint& endpoint, const Subscription& subscription,
                         absl::Duration lease, const std::stop_token& give_up)
    : subscription_(subscription),
      lease_(IntervalParameter(lease)),
      connection_(endpoint, {.silence = SilenceLimit(lease), .stop = give_up}) {}

absl::StatusOr<std::vector<Rows>> WorkerStore::Transact(std::vector<Statement> statements) {
  if (!connection_.IsConnected()) return absl::UnavailableError("the connection was lost");
  return connection_.Transact(std::move(statements));
}

absl::Status WorkerStore::Register() {
  connection_.Close();  // After a failover, it may lead to a standby.
  RETURN_IF_ERROR(CheckSchema(connection_));
  const std::string& name = subscription_.name;
  std::vector<Statement> statements = {
      {"SELECT pgbarge_outbox.enlist($1, nullif($2, '')::uuid, $3)::text", {name, worker_, lease_}},
      {"SELECT patterns::text FROM pgbarge_outbox.subscription WHERE name = $1", {name}}};
  // One that is removed later must not come back.
  if (worker_.empty()) {
    statements.insert(statements.begin(),
                      Statement{"SELECT pgbarge_outbox.subscribe($1, $2, $3)",
                                {name, subscription_.topic, subscription_.start}});
  }
  ASSIGN_OR_RETURN(const std::vector<Rows> results, connection_.Transact(std::move(statements)));
  worker_ = std::string(results[results.size() - 2].Text(0, 0));
  patterns_ = std::string(results.back().Text(0, 0));
  rows_.clear();
  return absl::OkStatus();
}

absl::Status WorkerStore::Deregister() {
  return Transact({{"SELECT pgbarge_outbox.retire($1, false)", {worker_}}}).status();
}

absl::StatusOr<int> WorkerStore::Renew() {
  ASSIGN_OR_RETURN(
      const std::vector<Rows> results,
      Transact({{kVersionSql}, {"SELECT pgbarge_outbox.renew($1, $2)", {worker_, lease_}}}));
  RETURN_IF_ERROR(CheckVersion(results[0].Int(0, 0)));
  return static_cast<int>(results[1].Int(0, 0));
}

absl::StatusOr<std::vector<LaneProgress>> WorkerStore::Claim() {
  ASSIGN_OR_RETURN(
      const std::vector<Rows> results,
      Transact({{"SELECT id, lanes, takeovers, unfinished::text FROM pgbarge_outbox.claim($1)",
                 {worker_}}}));
  const Rows& rows = results[0];
  std::vector<LaneProgress> shares;
  for (int i = 0; i < rows.size(); ++i) {
    rows_.push_back(rows.Int(i, 0));
    ASSIGN_OR_RETURN(IdSet unfinished, IdSet::Parse(rows.Text(i, 3)));
    shares.push_back(
        {Lanes(rows.Int(i, 1)), static_cast<int>(rows.Int(i, 2)), std::move(unfinished)});
  }
  return shares;
}

// A handler's error can hold anything, and the server must not refuse it.
std::string WorkerStore::Storable(absl::string_view error) {
  constexpr size_t kMaxError = 2000;
  const bool takes_unicode = absl::NullSafeStringView(PQparameterStatus(
                                 connection_.handle(), "server_encoding")) == "UTF8";
  std::string text(error.substr(0, kMaxError));
  std::replace_if(
      text.begin(), text.end(),
      [&](unsigned char byte) { return byte == 0 || (byte > 127 && !takes_unicode); }, '?');
  return AsUtf8(text);
}

absl::StatusOr<int64_t> WorkerStore::Checkpoint(const std::vector<LaneProgress>& kept,
                                                const std::vector<LaneProgress>& released,
                                                const Changes& changes) {
  std::vector<LaneProgress> shares = kept;
  shares.insert(shares.end(), released.begin(), released.end());
  const std::vector<Failure>& failures = changes.failures;
  const bool has_receipts = std::holds_alternative<TransactionalHandler>(subscription_.handler);
  std::vector<Statement> statements = {{kCheckpointSql}, {"SELECT pg_current_xact_id()"}};
  statements[0].parameters = {
      worker_,
      pg::ArrayLiteral(rows_),
      Column(shares, [](const LaneProgress& share) { return share.lanes.to_ullong(); }),
      Column(shares,
             [&](const LaneProgress& share) {
               return &share < shares.data() + kept.size() ? "t" : "f";
             }),
      Column(shares, [](const LaneProgress& share) { return share.takeovers; }),
      Column(shares, [](const LaneProgress& share) { return share.unfinished.ToString(); }),
      has_receipts ? pg::ArrayLiteral(changes.handled) : "{}",
      pg::ArrayLiteral(changes.parked),
      pg::ArrayLiteral(changes.unparked),
      Column(failures, [](const Failure& failure) { return failure.id; }),
      Column(failures, &KindName),
      Column(failures, [](const Failure& failure) { return failure.attempts; }),
      Column(failures, [](const Failure& failure) { return IntervalParameter(failure.delay); }),
      Column(failures, [this](const Failure& failure) { return Storable(failure.error); })};
  // If the server loses this one, events only come again, and the next renewal flushes it.
  if (failures.empty()) statements.push_back({"SET LOCAL synchronous_commit = off"});
  ASSIGN_OR_RETURN(const std::vector<Rows> results, Transact(std::move(statements)));
  rows_.clear();
  for (int i = 0; i < results[0].size(); ++i) rows_.push_back(results[0].Int(i, 0));
  return results[1].Int(0, 0);
}

absl::Status WorkerStore::Redrive(const std::vector<int64_t>& ids) {
  return Transact({{"SELECT pgbarge_outbox.release_dead($1, $2, true)",
                    {subscription_.name, pg::ArrayLiteral(ids)}}})
      .status();
}

absl::StatusOr<Page> WorkerStore::ReadLog(const IdSet& unread, Lanes lanes, size_t bytes,
                                          Horizon horizon, std::function<void()> meanwhile) {
  // In this order: what had ended before the first statement is visible to the second.
  std::vector<Statement> statements;
  if (horizon != Horizon::kNone) statements.push_back(HorizonStatement(horizon));
  statements.push_back(LogStatement(subscription_, patterns_, unread, lanes, bytes));
  statements.back().meanwhile = std::move(meanwhile);
  ASSIGN_OR_RETURN(std::vector<Rows> results, Transact(std::move(statements)));
  Page page = PageOf(std::move(results.back()));
  if (horizon != Horizon::kNone) page.horizon = results.front().Int(0, 0);
  return page;
}

absl::StatusOr<std::vector<Attempt>> WorkerStore::LoadParked(
    Lanes lanes, size_t bytes, const std::vector<std::string>& busy_queues) {
  ASSIGN_OR_RETURN(const std::vector<Rows> results,
                   Transact({ParkedStatement(subscription_, lanes, bytes, busy_queues)}));
  return ParkedOf(results[0]);
}

absl::StatusOr<bool> WorkerStore::IsDrained() {
  ASSIGN_OR_RETURN(const std::vector<Rows> results,
                   Transact({{kIsDrainedSql, {subscription_.name}}}));
  return results[0].Bool(0, 0);
}

absl::Status WorkerStore::RemoveOldEvents() {
  const absl::Status status = Transact({{"SELECT pgbarge_outbox.remove_old_events()"}}).status();
  return Annotate(status, "could not remove old events");
}

}  // namespace pgbarge::outbox
