#include "lib/cdc/stream_session.h"

#include <algorithm>
#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/cdc/assemble/transaction_assembler.h"
#include "lib/cdc/assemble/xid_status.h"
#include "lib/cdc/receive/receiver.h"
#include "lib/pg/connection.h"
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

}  // namespace

absl::Status StreamSession(const StreamOptions& options, SessionState& session_state, Sink& sink,
                           const std::stop_token& stop) {
  ASSIGN_OR_RETURN(spool::Spool spool,
                   spool::Spool::Open(options.memory_limit, options.spill_directory,
                                      options.spill_limit.value_or(spool::kNoLimit)));

  // The receiver stops at the caller's stop request, or when the assembler returns.
  std::stop_source stop_receiver;
  const std::stop_callback forward_stop(stop, [&] { stop_receiver.request_stop(); });
  const std::stop_token receiver_stop = stop_receiver.get_token();

  auto starting = std::async(std::launch::async, [&] {
    return WalsenderReader::Start(options, options.start.value_or(Lsn()), receiver_stop);
  });
  ASSIGN_OR_RETURN(pg::Connection connection,
                   ConnectToSource(SourceOptions(options, receiver_stop)));
  pg::SharedConnection queries(connection);
  ASSIGN_OR_RETURN(pg::Connection first_stream, starting.get());
  ASSIGN_OR_RETURN(const Lsn confirmed, queries.Call(VerifySlot, options, options.start));
  const Lsn start = options.start.value_or(confirmed);

  ReceiveQueue queue(start, std::max(confirmed, session_state.durable.value_or(start)));
  MessageSpooler spooler(spool, *session_state.tables, start, options.end);
  if (options.schema_records) spooler.KeepSchemaRecords();
  if (session_state.types) spooler.DescribeTypes(*session_state.types, queries);
  const ReceiverContext context = {options, receiver_stop, spool, spooler, queue};
  Receiver receiver(context, queries, [&](Lsn position) -> absl::StatusOr<pg::Connection> {
    ASSIGN_OR_RETURN(pg::Connection stream,
                     WalsenderReader::Start(options, position, receiver_stop));
    RETURN_IF_ERROR(queries.Call(VerifySlot, options, position).status());
    return stream;
  });
  TransactionAssembler assembler(
      queue, session_state.tables, sink,
      [&](const std::vector<uint32_t>& xids) { return queries.Call(QueryXidStatuses, xids); },
      options.idle_flush_interval, session_state.checks_spill_files);

  const std::jthread receiver_thread([&] { receiver.Run(std::move(first_stream)); });
  // Runs before the thread is joined, also if the sink throws.
  const absl::Cleanup end_receiver = [&] { stop_receiver.request_stop(); };
  return assembler.Run(stop);
}

}  // namespace pgbarge::cdc
