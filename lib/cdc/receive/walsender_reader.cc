#include "lib/cdc/receive/walsender_reader.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "proto_decode/envelope.h"

namespace pgbarge::cdc {
namespace {

// How often a status update is sent. It is well under any usable wal_sender_timeout, as the
// source's own ping may sit behind unread data.
constexpr absl::Duration kReportInterval = absl::Milliseconds(500);
constexpr absl::Duration kIdleWait = absl::Milliseconds(100);

}  // namespace

absl::StatusOr<pg::Connection> WalsenderReader::Start(const StreamOptions& options, Lsn start,
                                                      const std::stop_token& stop) {
  pg::ConnectOptions connect = DecodingOptions(options, stop);
  connect.replication = true;
  // Sets a wal_sender_timeout that is long enough for our status updates, and short enough that a
  // dead link cannot hold up the source's shutdown.
  absl::StrAppendFormat(&connect.setup_sql, R"(
      SELECT set_config(name, greatest(least(nullif(setting::int, 0), %d), 2000)::text, false)
      FROM pg_settings WHERE name = 'wal_sender_timeout';)",
                        absl::ToInt64Milliseconds(2 * options.network_timeout));
  ASSIGN_OR_RETURN(pg::Connection connection, ConnectToSource(connect));
  const absl::Status status = connection.Run(absl::StrFormat(
      "START_REPLICATION SLOT %s LOGICAL %s (%s)", pg::QuoteIdentifier(options.slot),
      start.ToString(), absl::StrJoin(PluginOptions(options), ", ", absl::PairFormatter(" "))));
  if (status.ok()) return connection;
  return Annotate(pg::SqlState(status) == pg::sqlstate::kObjectInUse
                      ? WithCode(status, absl::StatusCode::kUnavailable)
                      : status,
                  absl::StrFormat("could not start reading slot \"%s\"", options.slot));
}

WalsenderReader::WalsenderReader(const ReceiverContext& context, pg::Connection connection)
    : context_(context), connection_(std::move(connection)) {
  NarrowReceiveWindow(connection_.socket());
}

WalsenderReader::~WalsenderReader() {
  connection_.EndCopyBoth(StatusUpdate(context_.queue.durable(), false), absl::Seconds(1));
}

absl::Status WalsenderReader::Read() {
  const absl::StatusOr<bool> chunk = ReadChunk(quiet_ ? kIdleWait : absl::ZeroDuration());
  RETURN_IF_ERROR(context_.CheckPublicationFound(connection_, chunk.status()));
  ASSIGN_OR_RETURN(const bool drained, chunk);
  const absl::Duration pause = drained ? throttle_.NextPause() : absl::ZeroDuration();
  quiet_ = drained && pause == absl::ZeroDuration();

  MessageBatch batch = context_.spooler.TakeBatch();
  batch.quiet = quiet_;
  RETURN_IF_ERROR(context_.Enqueue(std::move(batch)));
  RETURN_IF_ERROR(Report());
  return pause > absl::ZeroDuration() ? Sleep(pause, context_.stop) : absl::OkStatus();
}

absl::StatusOr<bool> WalsenderReader::ReadChunk(absl::Duration timeout) {
  for (uint64_t bytes = 0; bytes < ReceiverContext::kMaxReadChunk; timeout = absl::ZeroDuration()) {
    ASSIGN_OR_RETURN(const bool readable, connection_.ReceiveInput(timeout));
    while (true) {
      ASSIGN_OR_RETURN(const absl::string_view copy_data, connection_.TakeCopyData());
      if (copy_data.empty()) break;
      RETURN_IF_ERROR(Handle(copy_data));
      bytes += copy_data.size();
    }
    if (!readable) return true;
  }
  return false;
}

absl::Status WalsenderReader::Handle(absl::string_view copy_data) {
  ASSIGN_OR_RETURN(const proto::Envelope envelope, proto::DecodeEnvelope(copy_data));
  if (const auto* data = std::get_if<proto::XLogData>(&envelope)) {
    throttle_.OnData(data->send_time);
    return context_.spooler.Record(data->message,
                                   context_.options.change_lsns ? data->start_lsn : Lsn());
  }
  const auto& keepalive = std::get<proto::Keepalive>(envelope);
  throttle_.OnKeepalive();
  context_.spooler.Advance(keepalive.sent_lsn);
  sent_ = keepalive.sent_lsn;
  pinged_ |= keepalive.reply_wanted;
  return absl::OkStatus();
}

absl::Status WalsenderReader::Report() {
  if (MonotonicNow() >= next_report_) {
    next_report_ = MonotonicNow() + kReportInterval;
    // The reply tells how far the source has read WAL that holds nothing for us.
    RETURN_IF_ERROR(
        connection_.PutCopyData(StatusUpdate(context_.queue.durable(), /*reply_wanted=*/true)));
  }
  if (!std::exchange(pinged_, false)) return absl::OkStatus();
  // A walsender that is shutting down asks for replies until the flush LSN equals what it has sent.
  // If the flush LSN is 0/0, it compares the write LSN instead, which lets it exit and confirms
  // nothing.
  const Lsn durable = context_.queue.durable();
  return connection_.PutCopyData(StatusUpdate(durable == sent_ ? durable : Lsn(), false));
}

std::string WalsenderReader::StatusUpdate(Lsn flushed, bool reply_wanted) const {
  return proto::EncodeStatusUpdate({.write_lsn = sent_,
                                    .flush_lsn = flushed,
                                    .apply_lsn = context_.queue.durable(),
                                    .send_time = absl::Now(),
                                    .reply_wanted = reply_wanted});
}

}  // namespace pgbarge::cdc
