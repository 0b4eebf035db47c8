#include "lib/cdc/stream_session.h"

#include <algorithm>
#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/cdc/assemble/transaction_assembler.h"
#include "lib/cdc/assemble/xid_status.h"
#include "lib/cdc/large_row.h"
#include "lib/cdc/receive/receiver.h"
#include "lib/pg/connection.h"
#include "lib/pg/error.h"
#include "lib/pg/shared_connection.h"
#include "lib/source/slots.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {
namespace {

// Returns the slot's confirmed_flush_lsn, and refuses if that is later than `wanted`: the server
// would silently start from there. Call it only once our walsender has acquired the slot, as nobody
// else can advance it then.
absl::StatusOr<Lsn> VerifySlot(pg::Connection& connection, const StreamOptions& options,
                               std::optional<Lsn> wanted) {
  ASSIGN_OR_RETURN(const auto slot, source::FindSlot(connection, options.slot));
  if (!slot) return absl::UnavailableError(absl::StrFormat("slot \"%s\" vanished", options.slot));
  RETURN_IF_ERROR(source::CheckNoGap(options.slot, *slot, wanted.value_or(slot->confirmed)));
  return slot->confirmed;
}

// The source's two sessions: one for queries, and a walsender that has acquired the slot.
class Sessions {
 public:
  Sessions(const StreamOptions& options, std::stop_token stop)
      : options_(options),
        stop_(std::move(stop)),
        connected_(std::async(std::launch::async, [this] {
          ASSIGN_OR_RETURN(connection_, ConnectToSource(SourceOptions(options_, stop_)));
          queries_.emplace(*connection_);
          return absl::OkStatus();
        })) {}

  // Waits until the session for queries is open. Any thread may call it.
  absl::StatusOr<pg::SharedConnection*> queries() {
    RETURN_IF_ERROR(std::shared_future(connected_).get());
    return &*queries_;
  }

  // Starts a walsender at `position`. Sets `confirmed` to the slot's confirmed_flush_lsn.
  absl::StatusOr<pg::Connection> StartWalsender(std::optional<Lsn> position, Lsn& confirmed) {
    absl::StatusOr<pg::Connection> stream =
        WalsenderReader::Start(options_, position.value_or(Lsn()), stop_);
    ASSIGN_OR_RETURN(pg::SharedConnection* const shared, queries());
    RETURN_IF_ERROR(stream.status());
    ASSIGN_OR_RETURN(confirmed, shared->Call(VerifySlot, options_, position));
    return stream;
  }

 private:
  const StreamOptions& options_;
  std::stop_token stop_;
  std::optional<pg::Connection> connection_;
  std::optional<pg::SharedConnection> queries_;
  std::shared_future<absl::Status> connected_;
};

// The work of the receiver thread, which has either a walsender or `prefetch` to start with.
void Receive(const ReceiverContext& context, Sessions& sessions,
             std::optional<pg::Connection> stream, Prefetch* prefetch) {
  std::optional<SqlReader> early;
  if (prefetch != nullptr) {
    early = prefetch->Join(context.stop);
    context.spooler.MoveEnd(context.options.end);
  }
  const absl::StatusOr<pg::SharedConnection*> queries = sessions.queries();
  if (!queries.ok()) return context.queue.Put({.end = queries.status()});
  Receiver(context, **queries, [&](Lsn position) {
    Lsn confirmed;
    return sessions.StartWalsender(position, confirmed);
  }).Run(std::move(stream), std::move(early));
}

absl::Status ReadSlot(const StreamOptions& options, SessionState& session_state, Sink& sink,
                      const std::stop_token& stop) {
  std::unique_ptr<Prefetch> prefetch = std::move(session_state.prefetch);
  if (prefetch != nullptr && !prefetch->Fits(options)) prefetch.reset();

  // The receiver stops at the caller's stop request, or when the assembler returns.
  std::stop_source stop_receiver;
  const std::stop_callback forward_stop(stop, [&] { stop_receiver.request_stop(); });
  Sessions sessions(options, stop_receiver.get_token());

  std::optional<pg::Connection> stream;
  std::optional<Intake> own_intake;
  if (prefetch == nullptr) {
    ASSIGN_OR_RETURN(spool::Spool spool, OpenSpool(options));
    Lsn confirmed;
    ASSIGN_OR_RETURN(stream, sessions.StartWalsender(options.start, confirmed));
    const Lsn start = options.start.value_or(confirmed);
    own_intake.emplace(std::move(spool), session_state.tables, options, start,
                       std::max(confirmed, session_state.durable.value_or(start)));
    if (session_state.types) {
      own_intake->spooler.DescribeTypes(*session_state.types, **sessions.queries());
    }
  }
  Intake& intake = prefetch == nullptr ? *own_intake : prefetch->intake();
  const ReceiverContext context = {options, stop_receiver.get_token(), intake.spool, intake.spooler,
                                   intake.queue};
  TransactionAssembler assembler(
      intake.queue, intake.tables, sink,
      [&](const std::vector<uint32_t>& xids) -> absl::StatusOr<std::vector<XidStatus>> {
        ASSIGN_OR_RETURN(pg::SharedConnection* const queries, sessions.queries());
        return queries->Call(QueryXidStatuses, xids);
      },
      options.idle_flush_interval, session_state.checks_spill_files);

  const std::jthread receiver_thread(
      [&] { Receive(context, sessions, std::move(stream), prefetch.get()); });
  // Runs before the thread is joined, also if the sink throws.
  const absl::Cleanup end_receiver = [&] { stop_receiver.request_stop(); };
  return pg::CatchOutOfMemory([&] { return assembler.Run(stop); });
}

}  // namespace

absl::Status StreamSession(const StreamOptions& options, SessionState& session_state, Sink& sink,
                           const std::stop_token& stop) {
  absl::Status status = ReadSlot(options, session_state, sink, stop);
  if (pg::SqlState(status) != pg::sqlstate::kOutOfMemory) return status;
  const std::string row = DescribeLargeRow(options, stop);
  if (row.empty()) return status;
  return WithHint(WithDetail(status, "The next changes include " + row + "."),
                  "Such a row takes several times its size, in pgbarge and on each server. Nothing "
                  "is lost: run again with more memory.");
}

}  // namespace pgbarge::cdc
