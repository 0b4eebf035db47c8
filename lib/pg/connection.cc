#include "lib/pg/connection.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/input.h"
#include "lib/pg/pipeline.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"

// A silent connection asks the server about itself on a second one, which never asks in turn.
// NOLINTBEGIN(misc-no-recursion)
namespace pgbarge::pg {
namespace {

constexpr int kOldestServerVersion = 140000;

constexpr absl::string_view kSessionSettings = R"(
    SET standard_conforming_strings = on;
    SET client_min_messages = warning;
    SET exit_on_error = off;
    SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = 0;
    SET idle_session_timeout = 0;
    SET default_transaction_isolation = 'read committed';
    SET default_transaction_read_only = off;
    SET row_security = off;
    SET jit = off;
    SET "DateStyle" = ISO;
    SET "IntervalStyle" = postgres;
    SET extra_float_digits = 3;
    SET bytea_output = hex;
    SET lc_monetary = 'C';
    SET xmloption = content;
    SET array_nulls = on;
    SET quote_all_identifiers = off;
    SET tcp_keepalives_idle = 20;
    SET tcp_keepalives_interval = 10;
    SET tcp_keepalives_count = 4;
)";

absl::Status PoolerError() {
  return Refusal("the connection goes through a pooler, such as PgBouncer",
                 "pgbarge relies on session locks and settings. Give the host and port of the "
                 "server itself.");
}

}  // namespace

void Connection::RecordWarning(void* warnings, const PGresult* notice) {
  const auto field = [&](int code) {
    return std::string(absl::NullSafeStringView(PQresultErrorField(notice, code)));
  };
  if (field(PG_DIAG_SEVERITY_NONLOCALIZED) != "WARNING") return;
  static_cast<Warnings*>(warnings)->emplace(field(PG_DIAG_SQLSTATE), field(PG_DIAG_SOURCE_FILE));
}

Connection::Connection(Handle handle, const ConnectOptions& options)
    : warnings_(std::make_unique<Warnings>()),
      connection_(std::move(handle)),
      stop_(options.stop),
      liveness_(options) {
  PQsetNoticeReceiver(get(), &RecordWarning, warnings_.get());
}

absl::StatusOr<Connection> Connection::OpenBare(const ConnectOptions& options) {
  ASSIGN_OR_RETURN(Handle handle, Dial(options));
  return Connection(std::move(handle), options);
}

absl::StatusOr<Connection> Connection::Open(const ConnectOptions& options) {
  ASSIGN_OR_RETURN(Connection connection, OpenBare(options));
  RETURN_IF_ERROR(connection.Configure(options));
  return connection;
}

absl::StatusOr<Connection> Connection::Open(ConnectOptions options, const std::stop_token& stop) {
  options.stop = stop;
  return Open(options);
}

absl::Status Connection::Configure(const ConnectOptions& options) {
  if (server_version() < kOldestServerVersion) {
    return Refusal(absl::StrCat("the server runs PostgreSQL ", Setting("server_version")),
                   "pgbarge needs PostgreSQL 14 or later.");
  }
  empty_search_path_ = options.empty_search_path;
  const std::string sql = absl::StrCat(
      "SET statement_timeout = 0;",
      server_version() >= 170000 ? "SET transaction_timeout = 0;" : "", kSessionSettings,
      "SET client_encoding = ", QuoteLiteral(options.client_encoding), ";",
      empty_search_path_ ? "SET search_path = '';" : "", options.setup_sql,
      options.tag.empty() ? "" : TagSessionSql(options.tag), R"(;
      SET LOCAL ROLE NONE;
      SELECT pid, extract(epoch FROM backend_start), datid,
             extract(epoch FROM pg_catalog.pg_postmaster_start_time())
      FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid()))");
  // A pooler makes up the process ID that it reports. The error then skips every SET, which would
  // stay on a session that the application gets next.
  const std::string fail_if_pooled = absl::StrFormat(
      "SELECT pg_catalog.int4div(1, pg_catalog.int4(pg_catalog.int8eq("
      "pg_catalog.pg_backend_pid(), '%d')));",
      PQbackendPID(get()));
  // The interval ends a statement that waits on our behalf once we are gone. Some platforms refuse
  // it.
  absl::StatusOr<Result> session =
      Execute(absl::StrCat(fail_if_pooled, "SET client_connection_check_interval = '1s';", sql));
  if (SqlState(session.status()) == sqlstate::kDivisionByZero) return PoolerError();
  if (!session.ok() && !IsInterruption(session.status())) session = Execute(fail_if_pooled + sql);
  RETURN_IF_ERROR(session.status());
  liveness_.set_session(
      {.pid = static_cast<int>(session->front().Int(0)), .started = session->front().Text(1)});
  database_ = session->front().ObjectId(2);
  server_started_ = session->front().Text(3);
  return absl::OkStatus();
}

absl::Status Connection::Named(const absl::Status& error) const {
  if (!absl::IsUnavailable(error) || options().name.empty()) return error;
  const std::string state = SqlState(error);
  const bool is_lost =
      state.empty() || absl::StartsWith(state, "08") || absl::StartsWith(state, "57P");
  return is_lost ? Annotate(error, "lost the connection to " + options().name) : error;
}

std::string Connection::Setting(const char* name) const {
  return std::string(absl::NullSafeStringView(PQparameterStatus(get(), name)));
}

std::map<std::string, std::string> Connection::Parameters() const {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(PQconninfo(get()),
                                                                             &PQconninfoFree);
  std::map<std::string, std::string> parameters;
  for (const PQconninfoOption* option = options.get();
       option != nullptr && option->keyword != nullptr; ++option) {
    const absl::string_view value = absl::NullSafeStringView(option->val);
    if (!value.empty() && value != absl::NullSafeStringView(option->compiled)) {
      parameters.emplace(option->keyword, value);
    }
  }
  parameters.erase("service");
  parameters.erase("servicefile");
  if (parameters.contains("hostaddr")) parameters["hostaddr"] = PQhostaddr(get());
  parameters["host"] = PQhost(get());
  parameters["port"] = PQport(get());
  parameters["password"] = PQpass(get());
  return parameters;
}

absl::StatusOr<Result> Connection::Execute(const std::string& sql) {
  RETURN_IF_ERROR(
      WaitForOtherTasks([&] { return !is_executing_ && pipelines_finished_ == pipelines_sent_; }));
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(Send(PQsendQuery(get(), sql.c_str())));
  is_executing_ = true;
  absl::StatusOr<Result> result = FinishCommand();
  is_executing_ = false;
  round_trip_ = std::min(round_trip_, MonotonicNow() - start);
  if (!LeavesConnectionUsable(result.status())) lost_ = result.status();
  return result;
}

absl::StatusOr<Result> Connection::Query(const std::string& sql,
                                         const std::vector<std::string>& parameters) {
  ASSIGN_OR_RETURN(std::vector<Result> results, QueryAll({{sql, parameters}}));
  return std::move(results.front());
}

absl::StatusOr<std::vector<Result>> Connection::QueryAll(const std::vector<Request>& requests) {
  Pipeline pipeline(*this);
  RETURN_IF_ERROR(pipeline.QueryAll(requests));
  std::vector<Result> results;
  RETURN_IF_ERROR(pipeline.Finish(
      [&](size_t /*position*/, Result result) { results.push_back(std::move(result)); }));
  return results;
}

absl::Status Connection::RollBack() {
  return PQtransactionStatus(get()) == PQTRANS_IDLE ? absl::OkStatus() : Run("ROLLBACK");
}

absl::Status Connection::DeallocateAll() {
  prepared_.clear();
  return Run("DEALLOCATE ALL");
}

absl::Status Connection::CopyOut(const std::string& sql,
                                 absl::FunctionRef<absl::Status(absl::string_view)> visit) {
  RETURN_IF_ERROR(Run(sql));
  while (true) {
    const int size = GetCopyData();
    if (size == -1) return FinishCommand().status();
    if (size < 0) return Named(ConnectionError(get()));
    RETURN_IF_ERROR(size > 0 ? visit({copy_data_.get(), static_cast<size_t>(size)})
                             : ReceiveInput(kWaitSlice).status());
  }
}

absl::Status Connection::PutCopyData(absl::string_view bytes) {
  return Send(PQputCopyData(get(), bytes.data(), static_cast<int>(bytes.size())));
}

absl::StatusOr<Result> Connection::EndCopy() {
  RETURN_IF_ERROR(Send(PQputCopyEnd(get(), nullptr)));
  return FinishCommand();
}

int Connection::GetCopyData() {
  copy_data_.reset();
  char* bytes = nullptr;
  const int size = PQgetCopyData(get(), &bytes, /*async=*/1);
  copy_data_.reset(bytes);
  return size;
}

absl::StatusOr<absl::string_view> Connection::TakeCopyData() {
  const int size = GetCopyData();
  if (size >= 0) return absl::string_view(copy_data_.get(), size);
  if (size != -1) return Named(ConnectionError(get()));
  ASSIGN_OR_RETURN(const Result result, NextResult());
  if (result.get() != nullptr && result.status() == PGRES_FATAL_ERROR) {
    return Named(ResultError(result.get()));
  }
  return absl::UnavailableError("the server ended the stream");
}

void Connection::EndCopyBoth(absl::string_view last_message, absl::Duration timeout) {
  const absl::Time deadline = MonotonicNow() + timeout;
  stop_ = {};
  liveness_ = Liveness({.network_timeout = absl::InfiniteDuration()});
  if (PQputCopyData(get(), last_message.data(), static_cast<int>(last_message.size())) != 1 ||
      PQputCopyEnd(get(), nullptr) != 1) {
    return;
  }
  while (MonotonicNow() < deadline) {
    const int size = GetCopyData();
    if (size < 0 || (size == 0 && !ReceiveInput(deadline - MonotonicNow()).ok())) return;
  }
}

std::vector<std::string> Connection::TakeNotifications() {
  std::vector<std::string> payloads;
  while (PGnotify* notification = PQnotifies(get())) {
    payloads.emplace_back(notification->extra);
    PQfreemem(notification);
  }
  return payloads;
}

absl::StatusOr<bool> Connection::Wait(int events, absl::Duration timeout) {
  if (socket() < 0) return Named(ConnectionError(get()));
  absl::StatusOr<bool> waited;
  const auto wait = [&, fd = socket()] { waited = WaitForEvents(fd, events, timeout, stop_); };
  turn_ != nullptr&& events == POLLIN ? turn_->YieldDuring(wait) : wait();
  ASSIGN_OR_RETURN(const bool ready, waited);
  if (ready) {
    liveness_.OnProgress();
  } else if (timeout > absl::ZeroDuration()) {
    RETURN_IF_ERROR(Named(liveness_.OnSilence(socket(), timeout)));
  }
  return ready;
}

absl::Status Connection::WaitForOtherTasks(absl::FunctionRef<bool()> is_free) {
  if (turn_ == nullptr) return absl::OkStatus();
  turn_->YieldUntil([&] { return !lost_.ok() || is_free(); });
  return lost_;
}

absl::StatusOr<bool> Connection::ReceiveInput(absl::Duration timeout) {
  absl::StatusOr<bool> waited = false;
  absl::StatusOr<bool> readable = pg::ReceiveInput(
      get(), timeout, [&](absl::Duration slice) { return waited = Wait(POLLIN, slice); });
  if (readable.ok() || !waited.ok()) return readable;
  return Named(readable.status());
}

absl::Status Connection::Send(int queued) {
  if (queued != 1) return Named(ConnectionError(get()));
  // PQflush() also reads, so a server that is blocked on its own output cannot deadlock us.
  for (int unsent = PQflush(get()); unsent != 0; unsent = PQflush(get())) {
    if (unsent < 0) return Named(ConnectionError(get()));
    RETURN_IF_ERROR(Wait(POLLIN | POLLOUT, kWaitSlice).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Result> Connection::NextResult() {
  while (PQisBusy(get()) != 0) {
    RETURN_IF_ERROR(ReceiveInput(kWaitSlice).status());
  }
  return Result(PQgetResult(get()));
}

absl::StatusOr<Result> Connection::FinishCommand() {
  Result last;
  absl::Status error;
  while (true) {
    absl::StatusOr<Result> next = NextResult();
    if (!next.ok()) return absl::IsUnavailable(error) ? error : next.status();
    if (next->get() == nullptr) break;
    if (next->status() == PGRES_COPY_IN || next->status() == PGRES_COPY_OUT ||
        next->status() == PGRES_COPY_BOTH) {
      break;
    }
    if (next->status() == PGRES_FATAL_ERROR) error.Update(Named(ResultError(next->get())));
    last = *std::move(next);
  }
  RETURN_IF_ERROR(error);
  return last;
}

}  // namespace pgbarge::pg
// NOLINTEND(misc-no-recursion)
