#include "lib/cdc/stream.h"

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/slots.h"
#include "lib/cdc/delivery.h"
#include "lib/cdc/intake.h"
#include "lib/cdc/xid_status.h"
#include "lib/pg/connection.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {
namespace {

absl::Status StartReplication(pg::Connection& connection, const StreamOptions& options) {
  // Blocks this small stay in the source's CPU cache, and a large transaction starts to arrive
  // sooner. A value that a DBA has chosen stands.
  RETURN_IF_ERROR(connection.Run(R"(
      SELECT set_config(name, '4MB', false) FROM pg_settings
      WHERE name = 'logical_decoding_work_mem' AND source = 'default')"));
  // Protocol 2 has streaming, and every supported server speaks it.
  const absl::Status status = connection.Run(absl::StrFormat(
      "START_REPLICATION SLOT %s LOGICAL %s (proto_version '2', publication_names %s, "
      "binary '%s', streaming 'on')",
      pg::QuoteIdentifier(options.slot), options.start.value_or(Lsn()).ToString(),
      pg::QuoteLiteral(pg::QuoteIdentifier(options.publication)),
      options.binary ? "true" : "false"));
  return Annotate(pg::SqlState(status) == pg::sqlstate::kObjectInUse
                      ? WithCode(status, absl::StatusCode::kUnavailable)
                      : status,
                  absl::StrFormat("could not start reading slot \"%s\"", options.slot));
}

// The server silently starts from the slot's position if that is later than the one asked for.
// Ask only once the slot is held, as nobody else can move it then.
absl::StatusOr<Lsn> VerifiedStart(pg::Connection& connection, const StreamOptions& options) {
  ASSIGN_OR_RETURN(const auto slot, catalog::FindSlot(connection, options.slot));
  if (!slot) return absl::UnavailableError(absl::StrFormat("slot \"%s\" vanished", options.slot));
  const Lsn start = options.start.value_or(slot->confirmed);
  if (slot->confirmed <= start) return start;
  return Refusal(
      absl::StrFormat("cannot resume from %s: slot \"%s\" is already at %s, and the changes in "
                      "between are gone",
                      start.ToString(), options.slot, slot->confirmed.ToString()),
      "The slot was advanced, recreated or read by another consumer, or the target was restored "
      "from a backup. Copy the data afresh, and start over with a new slot.");
}

}  // namespace

absl::Status Stream(const StreamOptions& options, Sink& sink, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(spool::Spool spool,
                   spool::Spool::Open(options.memory_limit, options.spill_directory));

  // Intake ends when the caller asks, or when delivery does.
  std::stop_source stop_intake;
  const std::stop_callback forward_stop(stop, [&] { stop_intake.request_stop(); });

  const auto connect = [&](bool replication) {
    return Annotate(pg::Connection::Open({.connection_string = options.source,
                                          .client_encoding = options.encoding,
                                          .replication = replication,
                                          .empty_search_path = true,
                                          .stop = stop_intake.get_token()}),
                    "could not connect to the source");
  };
  ASSIGN_OR_RETURN(pg::Connection queries, connect(/*replication=*/false));
  ASSIGN_OR_RETURN(pg::Connection replication, connect(/*replication=*/true));
  RETURN_IF_ERROR(StartReplication(replication, options));
  ASSIGN_OR_RETURN(const Lsn start, VerifiedStart(queries, options));

  const auto tables = std::make_shared<TableRegistry>();
  Inbox inbox(start);
  Recorder recorder(spool, *tables, start, options.end);
  Intake intake(replication, spool, recorder, inbox);
  Delivery delivery(inbox, tables, sink,
                    [&](const std::vector<uint32_t>& xids) { return QueryFates(queries, xids); });

  const std::jthread intake_thread([&] { intake.Run(); });
  // Runs before the thread is joined, also if the sink throws.
  const absl::Cleanup end_intake = [&] { stop_intake.request_stop(); };
  return delivery.Run(stop);
}

}  // namespace pgbarge::cdc
