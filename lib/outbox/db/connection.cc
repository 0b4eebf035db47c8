#include "lib/outbox/db/connection.h"

#include <poll.h>

#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::outbox {
namespace {

// A plan is made once, perhaps while the log is empty, and then meets millions of rows. So only
// plans that walk an index in order are left to choose from.
constexpr const char* kSettingsSql = R"(
    SELECT pg_catalog.set_config('search_path', '', true),
           pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true),
           pg_catalog.set_config('enable_seqscan', 'off', true),
           pg_catalog.set_config('enable_bitmapscan', 'off', true),
           pg_catalog.set_config('enable_sort', 'off', true),
           pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),
           pg_catalog.set_config('jit', 'off', true))";

// An idle server has something to say only if it is closing the connection, or to a listener.
bool IsOpen(PGconn* connection) {
  pollfd input = {.fd = PQsocket(connection), .events = POLLIN};
  while (PQstatus(connection) == CONNECTION_OK && poll(&input, 1, 0) > 0) {
    if (PQconsumeInput(connection) == 0) return false;
  }
  return PQstatus(connection) == CONNECTION_OK;
}

absl::Status RunOnce(PGconn* connection, const char* sql, const Patience& patience) {
  std::atomic<bool> prepare = false;
  return Exchange(connection, {{sql}}, prepare, patience).status();
}

}  // namespace

std::vector<Call> Preamble() { return {{"BEGIN ISOLATION LEVEL READ COMMITTED"}, {kSettingsSql}}; }

bool Session::IsConnected() {
  return connection_ != nullptr &&
         (PQtransactionStatus(connection_.get()) == PQTRANS_INTRANS || IsOpen(connection_.get()));
}

absl::StatusOr<PGconn*> Session::Connect() {
  if (IsConnected()) return connection_.get();
  connection_.reset();
  ASSIGN_OR_RETURN(pg::Handle connection, pg::Dial({.connection_string = endpoint_.database,
                                                    .allows_pooler = true,
                                                    .stop = patience_.stop}));
  PQsetNoticeReceiver(
      connection.get(), [](void* /*unused*/, const PGresult* /*notice*/) {}, nullptr);
  if (absl::NullSafeStringView(PQparameterStatus(connection.get(), "client_encoding")) != "UTF8") {
    // PgBouncer keeps this setting for each client.
    RETURN_IF_ERROR(RunOnce(connection.get(), "SET client_encoding = 'UTF8'", patience_));
  }
  connection_ = std::move(connection);
  return connection_.get();
}

void Session::RollBack() {
  const PGTransactionStatusType state = PQtransactionStatus(connection());
  const bool is_usable = PQpipelineStatus(connection()) == PQ_PIPELINE_OFF &&
                         state != PQTRANS_ACTIVE && state != PQTRANS_UNKNOWN;
  if (!is_usable || (state != PQTRANS_IDLE && !RunOnce(connection(), "ROLLBACK", patience_).ok())) {
    connection_.reset();
  }
}

absl::StatusOr<std::vector<Rows>> Session::Try(PGconn* connection, absl::Span<const Call> calls) {
  absl::StatusOr<std::vector<Rows>> results =
      Exchange(connection, calls, *endpoint_.prepare, patience_);
  if (!results.ok()) RollBack();
  return results;
}

absl::StatusOr<std::vector<Rows>> Session::Run(absl::Span<const Call> calls) {
  ASSIGN_OR_RETURN(PGconn * connection, Connect());
  const bool begins = PQtransactionStatus(connection) == PQTRANS_IDLE;
  absl::StatusOr<std::vector<Rows>> results = Try(connection, calls);
  if (results.ok() || !begins || !IsPreparationLost(results.status())) return results;
  ASSIGN_OR_RETURN(connection, Connect());
  return Try(connection, calls);
}

absl::StatusOr<std::vector<Rows>> Session::Transact(std::vector<Call> calls) {
  const std::vector<Call> preamble = Preamble();
  calls.insert(calls.begin(), preamble.begin(), preamble.end());
  calls.push_back({"COMMIT"});
  ASSIGN_OR_RETURN(std::vector<Rows> results, Run(calls));
  results.pop_back();
  results.erase(results.begin(), results.begin() + std::ssize(preamble));
  return results;
}

absl::StatusOr<Rows> Session::Transact(Call call) {
  std::vector<Call> calls;
  calls.push_back(std::move(call));
  ASSIGN_OR_RETURN(std::vector<Rows> results, Transact(std::move(calls)));
  return std::move(results.front());
}

}  // namespace pgbarge::outbox
