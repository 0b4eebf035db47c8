#include "lib/outbox/dispatch/handler_thread.h"

#include <algorithm>
#include <exception>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

// The receipt comes first: an earlier attempt whose commit is in doubt then makes this one wait,
// and if it did commit, makes this one needless. The idle timeout frees what a frozen process has
// locked.
constexpr const char* kOpenSql = R"(
    WITH receipt AS (INSERT INTO pgbarge_outbox.receipt VALUES ($1, $2, $3)
                     ON CONFLICT DO NOTHING RETURNING true)
    SELECT EXISTS (TABLE receipt),
           pg_catalog.set_config('idle_in_transaction_session_timeout', $4, true),
           pg_catalog.set_config('statement_timeout', $5, true))";

std::string Milliseconds(absl::Duration time) {
  return absl::StrCat(std::clamp<int64_t>(absl::ToInt64Milliseconds(time), 1, INT32_MAX));
}

Outcome Failed(absl::string_view error) { return {Outcome::Kind::kFailed, std::string(error)}; }

template <typename Function, typename... Arguments>
Outcome Invoke(const Function& handler, const Arguments&... arguments) {
  try {
    const absl::Status status = handler(arguments...);
    if (status.ok()) return {};
    Outcome outcome = Failed(status.message().empty() ? status.ToString() : status.message());
    outcome.is_bad_event = absl::IsInvalidArgument(status);
    return outcome;
  } catch (const std::exception& exception) {
    return Failed(absl::StrCat("the handler threw: ", exception.what()));
  } catch (...) {
    return Failed("the handler threw");
  }
}

class HandlerThread {
 public:
  HandlerThread(Scheduler& scheduler, const Endpoint& endpoint, absl::Duration lease,
                const std::stop_token& give_up)
      : scheduler_(scheduler),
        lease_(lease),
        connection_(endpoint, {.silence = SilenceLimit(lease), .stop = give_up}) {}

  void Run() {
    for (Outcome outcome; scheduler_.Next(job_, outcome);) {
      outcome = std::visit([this](const auto& handler) { return Handle(handler); },
                           scheduler_.subscription().handler);
    }
  }

 private:
  Outcome Handle(const Handler& handler) const {
    return Invoke(handler, job_.events[0], job_.stop.get_token());
  }

  Outcome Handle(const BatchHandler& handler) const {
    return Invoke(handler, absl::MakeConstSpan(job_.events), job_.stop.get_token());
  }

  Outcome Handle(const TransactionalHandler& handler) {
    const Subscription& subscription = scheduler_.subscription();
    const absl::StatusOr<std::vector<Rows>> opened =
        connection_.Run({{"BEGIN"},
                         {kOpenSql,
                          {subscription.name, absl::StrCat(job_.events[0].id),
                           absl::StrCat(job_.origins[0].queue->lane), Milliseconds(lease_),
                           Milliseconds(subscription.handler_timeout)}}});
    if (!opened.ok()) return NotTried(opened.status());
    backoff_.Reset();
    if (!opened->back().Bool(0, 0)) return RollBack({});

    if (!scheduler_.EnterHandler(job_)) return RollBack({Outcome::Kind::kNotTried});
    PGconn* connection = connection_.handle();
    const Outcome outcome = Invoke(handler, job_.events[0], connection, job_.stop.get_token());
    if (outcome.kind != Outcome::Kind::kHandled) return RollBack(outcome);
    if (PQtransactionStatus(connection) != PQTRANS_INTRANS) {
      return RollBack(Failed(absl::StrCat(
          "the handler reported success, but its transaction was no longer open and sound. ",
          PQerrorMessage(connection))));
    }
    const std::optional<std::string> worker = scheduler_.LeaveHandler(job_);
    if (!worker) return RollBack({Outcome::Kind::kNotTried});
    const absl::Status status =
        connection_.Run({{"SELECT pgbarge_outbox.fence($1)", {*worker}}, {"COMMIT"}}).status();
    if (IsPreparationLost(status)) return {Outcome::Kind::kNotTried};
    return status.ok() ? Outcome() : Failed(absl::StrCat("could not commit: ", status.message()));
  }

  // Reports a failure to begin the transaction, which does not cost the event an attempt.
  Outcome NotTried(const absl::Status& status) {
    const absl::Duration delay = backoff_.Next();
    LOG(WARNING) << "subscription \"" << scheduler_.subscription().name
                 << "\" could not begin a handler's transaction: " << FirstLine(status);
    connection_.Close();
    Sleep(delay, job_.stop.get_token()).IgnoreError();
    return {Outcome::Kind::kNotTried};
  }

  Outcome RollBack(Outcome outcome) {
    connection_.RollBack();
    return outcome;
  }

  Scheduler& scheduler_;
  const absl::Duration lease_;
  Connection connection_;
  Backoff backoff_{absl::Milliseconds(100), absl::Seconds(5)};
  Job job_;
};

}  // namespace

void RunHandlerThread(const std::shared_ptr<Scheduler>& scheduler, const Endpoint& endpoint,
                      absl::Duration lease, const std::stop_token& give_up) {
  HandlerThread(*scheduler, endpoint, lease, give_up).Run();
}

}  // namespace pgbarge::outbox
