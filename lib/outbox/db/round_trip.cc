#include "lib/outbox/db/round_trip.h"

#include <libpq-events.h>
#include <poll.h>

#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/input.h"

namespace pgbarge::outbox {
namespace {

constexpr int kBinaryFormat = 1;

// The name of each statement that a connection has prepared.
using Prepared = std::map<absl::string_view, std::string>;

// libpq keeps this with the connection, so that it also ends with one that is not ours.
int KeepPrepared(PGEventId event, void* details, void* /*unused*/) {
  if (event == PGEVT_CONNRESET) {
    PGconn* connection = static_cast<PGEventConnReset*>(details)->conn;
    static_cast<Prepared*>(PQinstanceData(connection, &KeepPrepared))->clear();
  } else if (event == PGEVT_CONNDESTROY) {
    PGconn* connection = static_cast<PGEventConnDestroy*>(details)->conn;
    delete static_cast<Prepared*>(PQinstanceData(connection, &KeepPrepared));
  }
  return 1;
}

Prepared& PreparedOn(PGconn* connection) {
  if (PQinstanceData(connection, &KeepPrepared) == nullptr) {
    CHECK(PQregisterEventProc(connection, &KeepPrepared, "pgbarge outbox", nullptr) != 0);
    PQsetInstanceData(connection, &KeepPrepared, new Prepared());
  }
  return *static_cast<Prepared*>(PQinstanceData(connection, &KeepPrepared));
}

// Behind a pooler, a name may reach a statement that another client has prepared. This way it is
// the same statement.
std::string NameOf(const char* sql) {
  return absl::StrCat("pgbarge_outbox_", absl::Hex(std::hash<std::string_view>()(sql)));
}

class RoundTrip {
 public:
  RoundTrip(PGconn* connection, const WaitLimit& limit)
      : connection_(connection), limit_(limit), prepared_(PreparedOn(connection)) {}

  absl::Status Send(absl::Span<const Statement> statements, bool prepare) {
    bool is_queued = PQenterPipelineMode(connection_) == 1;
    for (const Statement& statement : statements)
      is_queued = is_queued && Queue(statement, prepare);
    if (is_queued && PQpipelineSync(connection_) == 1) return absl::OkStatus();
    return pg::ConnectionError(connection_);
  }

  absl::StatusOr<std::vector<Rows>> Receive() {
    std::vector<Rows> results;
    absl::Status error;
    const absl::Status transfer = ReceiveInto(results, error);
    // The server's last words explain a lost connection best.
    if (!transfer.ok()) return error.ok() ? transfer : WithCode(error, transfer.code());
    RETURN_IF_ERROR(error);
    return results;
  }

 private:
  bool Queue(const Statement& statement, bool prepare) {
    const auto values =
        Collect(statement.parameters, [](const std::string& value) { return value.c_str(); });
    const int count = static_cast<int>(values.size());
    if (!prepare) {
      commands_.push_back(nullptr);
      return PQsendQueryParams(connection_, statement.sql, count, nullptr, values.data(), nullptr,
                               nullptr, kBinaryFormat) == 1;
    }
    std::string& name = prepared_[statement.sql];
    if (name.empty()) {
      name = NameOf(statement.sql);
      commands_.push_back(statement.sql);
      if (PQsendPrepare(connection_, name.c_str(), statement.sql, 0, nullptr) != 1) return false;
    }
    commands_.push_back(nullptr);
    return PQsendQueryPrepared(connection_, name.c_str(), count, values.data(), nullptr, nullptr,
                               kBinaryFormat) == 1;
  }

  absl::Status ReceiveInto(std::vector<Rows>& results, absl::Status& error) {
    for (const char* preparing : commands_) {
      ASSIGN_OR_RETURN(pg::Result result, Next());
      if (result.get() == nullptr) return pg::ConnectionError(connection_);
      if (result.status() == PGRES_FATAL_ERROR) error.Update(pg::ResultError(result.get()));
      if (preparing == nullptr) {
        results.emplace_back(std::move(result));
      } else if (result.status() != PGRES_COMMAND_OK) {
        prepared_.erase(preparing);
      }
      RETURN_IF_ERROR(Next().status());  // The end of this command.
    }
    while (true) {
      ASSIGN_OR_RETURN(const pg::Result result, Next());
      if (result.status() == PGRES_PIPELINE_SYNC) break;
      // The commit itself has failed.
      if (result.get() != nullptr) error.Update(pg::ResultError(result.get()));
      if (PQstatus(connection_) != CONNECTION_OK) return pg::ConnectionError(connection_);
    }
    return PQexitPipelineMode(connection_) == 1 ? absl::OkStatus()
                                                : pg::ConnectionError(connection_);
  }

  absl::StatusOr<pg::Result> Next() {
    // libpq's own wait is cheaper, as it sets no timer.
    const bool may_give_up =
        limit_.silence < absl::InfiniteDuration() || limit_.stop.stop_possible();
    absl::Duration silence;
    while (may_give_up && PQisBusy(connection_) != 0) {
      if (silence >= limit_.silence)
        return absl::UnavailableError("the connection has gone silent");
      const int unsent = PQflush(connection_);
      if (unsent < 0) return pg::ConnectionError(connection_);
      if (PQisBusy(connection_) == 0) break;  // PQflush() also reads.
      ASSIGN_OR_RETURN(const bool is_ready,
                       pg::ReceiveInput(connection_, unsent > 0 ? POLLIN | POLLOUT : POLLIN,
                                        pg::kWaitSlice, limit_.stop));
      silence = is_ready ? absl::ZeroDuration() : silence + pg::kWaitSlice;
    }
    return pg::Result(PQgetResult(connection_));
  }

  PGconn* connection_;
  const WaitLimit& limit_;
  Prepared& prepared_;
  std::vector<const char*> commands_;  // The statement that each prepares, or null if it executes.
};

}  // namespace

std::string IntervalParameter(absl::Duration duration) {
  // Further than this, a timestamp would overflow.
  constexpr absl::Duration kMaxInterval = absl::Hours(1'000'000);
  const int64_t microseconds = absl::ToInt64Microseconds(std::min(duration, kMaxInterval));
  // Before PostgreSQL 15, each field is limited to 32 bits.
  constexpr int64_t kPerMinute = 60'000'000;
  return absl::StrCat(microseconds / kPerMinute, " min ", microseconds % kPerMinute, " us");
}

absl::string_view Rows::Text(int row, int column) const {
  return {PQgetvalue(result_.get(), row, column),
          static_cast<size_t>(PQgetlength(result_.get(), row, column))};
}

int64_t Rows::Int(int row, int column) const {
  uint64_t value = 0;
  for (const char byte : Text(row, column)) value = value << 8 | static_cast<unsigned char>(byte);
  return static_cast<int64_t>(value);
}

absl::Time Rows::Time(int row, int column) const {
  constexpr absl::Time kPostgresEpoch = absl::FromUnixSeconds(946'684'800);
  return kPostgresEpoch + absl::Microseconds(Int(row, column));
}

bool IsPreparationLost(const absl::Status& status) {
  const std::string state = pg::SqlState(status);
  return state == "26000" || state == "42P05";  // It does not exist; it already exists.
}

absl::StatusOr<std::vector<Rows>> RunInOneRoundTrip(PGconn* connection,
                                                    absl::Span<const Statement> statements,
                                                    std::atomic<bool>& prepare,
                                                    const WaitLimit& limit) {
  RoundTrip trip(connection, limit);
  RETURN_IF_ERROR(trip.Send(statements, prepare));
  for (const Statement& statement : statements) {
    if (statement.meanwhile) statement.meanwhile();
  }
  absl::StatusOr<std::vector<Rows>> results = trip.Receive();
  if (results.ok() || !IsPreparationLost(results.status())) return results;
  LOG_IF(WARNING, prepare.exchange(false))
      << "the outbox goes on without prepared statements, which this connection does not keep; "
         "behind PgBouncer, turn them off from the start";
  return WithHint(WithCode(results.status(), absl::StatusCode::kUnavailable),
                  "Run the transaction again. Prepared statements are off from now on.");
}

}  // namespace pgbarge::outbox
