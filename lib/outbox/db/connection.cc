#include "lib/outbox/db/connection.h"

#include <poll.h>

#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/input.h"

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
bool IsOpen(PGconn* handle) {
  absl::StatusOr<bool> has_input = true;
  while (has_input.value_or(false))
    has_input = pg::ReceiveInput(handle, POLLIN, absl::ZeroDuration(), {});
  return has_input.ok() && PQstatus(handle) == CONNECTION_OK;
}

absl::Status RunOnce(PGconn* handle, const char* sql, const WaitLimit& limit) {
  std::atomic<bool> prepare = false;
  return RunInOneRoundTrip(handle, {{sql}}, prepare, limit).status();
}

}  // namespace

bool Connection::IsConnected() {
  return handle_ != nullptr &&
         (PQtransactionStatus(handle_.get()) == PQTRANS_INTRANS || IsOpen(handle_.get()));
}

absl::StatusOr<PGconn*> Connection::Connect() {
  if (IsConnected()) return handle_.get();
  handle_.reset();
  ASSIGN_OR_RETURN(pg::Handle handle, pg::Dial({.connection_string = endpoint_.database,
                                                .allows_pooler = true,
                                                .stop = limit_.stop}));
  PQsetNoticeReceiver(
      handle.get(), [](void* /*unused*/, const PGresult* /*notice*/) {}, nullptr);
  if (absl::NullSafeStringView(PQparameterStatus(handle.get(), "client_encoding")) != "UTF8") {
    // PgBouncer keeps this setting for each client.
    RETURN_IF_ERROR(RunOnce(handle.get(), "SET client_encoding = 'UTF8'", limit_));
  }
  handle_ = std::move(handle);
  return handle_.get();
}

void Connection::RollBack() {
  const PGTransactionStatusType state = PQtransactionStatus(handle());
  const bool is_usable = PQpipelineStatus(handle()) == PQ_PIPELINE_OFF && state != PQTRANS_ACTIVE &&
                         state != PQTRANS_UNKNOWN;
  if (!is_usable || (state != PQTRANS_IDLE && !RunOnce(handle(), "ROLLBACK", limit_).ok())) {
    handle_.reset();
  }
}

absl::StatusOr<std::vector<Rows>> Connection::Try(absl::Span<const Statement> statements) {
  ASSIGN_OR_RETURN(PGconn * handle, Connect());
  absl::StatusOr<std::vector<Rows>> results =
      RunInOneRoundTrip(handle, statements, *endpoint_.prepare, limit_);
  if (!results.ok()) RollBack();
  return results;
}

absl::StatusOr<std::vector<Rows>> Connection::Run(absl::Span<const Statement> statements) {
  const bool begins = PQtransactionStatus(handle()) != PQTRANS_INTRANS;
  absl::StatusOr<std::vector<Rows>> results = Try(statements);
  if (results.ok() || !begins || !IsPreparationLost(results.status())) return results;
  return Try(statements);
}

absl::StatusOr<std::vector<Rows>> Connection::Transact(std::vector<Statement> statements) {
  const std::vector<Statement> preamble = {{"BEGIN ISOLATION LEVEL READ COMMITTED"},
                                           {kSettingsSql}};
  statements.insert(statements.begin(), preamble.begin(), preamble.end());
  statements.push_back({"COMMIT"});
  ASSIGN_OR_RETURN(std::vector<Rows> results, Run(statements));
  results.pop_back();
  results.erase(results.begin(), results.begin() + std::ssize(preamble));
  return results;
}

absl::StatusOr<Rows> Connection::Transact(Statement statement) {
  ASSIGN_OR_RETURN(std::vector<Rows> results, Transact(std::vector{std::move(statement)}));
  return std::move(results.front());
}

}  // namespace pgbarge::outbox
