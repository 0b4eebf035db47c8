#include "lib/cdc/receive/sql_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/base/big_endian.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/copy_format.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::cdc {
namespace {

// Each call reads again from the cursor's restart position, and stores its whole result on the
// source before it sends any. This bounds both, as a transaction comes whole in its commit's range.
constexpr uint64_t kLongestRead = 512 * kMiB;

// Moving the real slot reads WAL too. It also keeps the slot from counting as idle.
constexpr absl::Duration kConfirmInterval = absl::Seconds(5);

std::string CursorMark(const std::string& slot) { return "pgbarge cursor " + slot; }

absl::Status Unusable(absl::string_view reason) { return absl::FailedPreconditionError(reason); }

// Values expand when they are decoded, so kLongestRead does not bound the source's temporary files.
absl::Status LimitTemporaryFiles(pg::Connection& connection) {
  absl::Status status = connection.Run(R"(
      SELECT set_config('temp_file_limit', '2GB', false)
      WHERE current_setting('temp_file_limit') = '-1')");
  return pg::SqlState(status) == pg::sqlstate::kInsufficientPrivilege ? absl::OkStatus() : status;
}

// The value in one CopyData message of a one-column binary COPY. Empty for the trailer.
absl::StatusOr<absl::string_view> OnlyField(absl::string_view row) {
  absl::ConsumePrefix(&row, pg::kBinaryCopyHeader);
  if (row == pg::kBinaryCopyTrailer) return absl::string_view();
  constexpr size_t kHeadSize = sizeof(uint16_t) + sizeof(uint32_t);
  if (row.size() <= kHeadSize || LoadBigEndian<uint16_t>(row.data()) != 1 ||
      LoadBigEndian<uint32_t>(row.data() + sizeof(uint16_t)) != row.size() - kHeadSize) {
    return absl::DataLossError("the source sent a malformed COPY row");
  }
  return row.substr(kHeadSize);
}

}  // namespace

bool DecodesRangesSafely(int version) {
  for (const int first_fixed : {140019, 150014, 160010, 170006}) {
    if (version / 10000 == first_fixed / 10000) return version >= first_fixed;
  }
  return true;
}

CatchUpGear::CatchUpGear(const Feed& feed, pg::Connection connection, std::string cursor)
    : feed_(feed),
      connection_(std::move(connection)),
      cursor_(std::move(cursor)),
      next_confirmation_(MonotonicNow() + kConfirmInterval) {}

absl::StatusOr<CatchUpGear> CatchUpGear::Open(const Feed& feed) {
  pg::ConnectOptions connect = DecodingOptions(feed.options, feed.stop);
  absl::StrAppend(&connect.setup_sql, pg::MarkSessionSql(CursorMark(feed.options.slot)), ";");
  ASSIGN_OR_RETURN(pg::Connection connection, ConnectToSource(connect));
  if (!DecodesRangesSafely(connection.server_version())) {
    return Unusable("it needs PostgreSQL 14.19, 15.14, 16.10, 17.6 or later on the source");
  }
  RETURN_IF_ERROR(LimitTemporaryFiles(connection));
  // The last free slot is left to those that cannot do without, such as a base backup.
  ASSIGN_OR_RETURN(const pg::Result copy, connection.Query(R"(
      SELECT (pg_copy_logical_replication_slot($1, 'pgbarge_cursor_' || pg_backend_pid(), true))
             .slot_name
      WHERE (SELECT count(*) FROM pg_replication_slots) + 2 <=
            current_setting('max_replication_slots')::int)",
                                                           {feed.options.slot}));
  if (copy.empty()) return Unusable("max_replication_slots leaves no slot to spare");
  CatchUpGear gear(feed, std::move(connection), copy.front().Text(0));
  ASSIGN_OR_RETURN(const auto extent, source::MeasureSlot(gear.connection_, gear.cursor_));
  RETURN_IF_ERROR(gear.CheckUsable(extent));
  return gear;
}

absl::Status CatchUpGear::DropLostCursor(pg::Connection& connection, const std::string& slot) {
  return pg::EndMarkedSessions(connection, CursorMark(slot));
}

absl::Status CatchUpGear::CheckUsable(const source::SlotExtent& cursor) {
  ASSIGN_OR_RETURN(const auto original, source::MeasureSlot(connection_, feed_.options.slot));
  if (original.waits_for_standbys) {
    return Unusable("only the WAL sender holds changes back for synchronized_standby_slots");
  }
  if (cursor.restart + kLongestRead * 3 / 4 < feed_.recorder.position()) {
    return Unusable("each range would read the WAL again from " + cursor.restart.ToString());
  }
  return absl::OkStatus();
}

absl::Status CatchUpGear::Run() {
  Recorder& recorder = feed_.recorder;
  const uint64_t lag = feed_.options.catch_up_lag;
  // This fails if the copy is already beyond our position.
  RETURN_IF_ERROR(source::AdvanceSlot(connection_, cursor_, recorder.position()));
  ASSIGN_OR_RETURN(source::SlotExtent extent, source::MeasureSlot(connection_, cursor_));

  // A shorter first range puts the sink to work, and longer ones spread the cost of reading again.
  Lsn last_start;
  for (uint64_t length = lag;; length = std::min(2 * length, 4 * lag)) {
    RETURN_IF_ERROR(CheckUsable(extent));
    const Lsn start = recorder.position();
    // Reading up to the very head can stall on a record that is flushed only in part.
    const bool end_is_near = feed_.options.end && *feed_.options.end <= extent.head;
    if (!end_is_near && extent.head < start + lag) break;
    const Lsn limit = end_is_near ? *feed_.options.end : Lsn(extent.head.value() - lag / 2);
    const uint64_t read_again = source::BytesBetween(extent.restart, start);

    // One range is decoded while the one before it is applied.
    RETURN_IF_ERROR(WaitUntilDelivered(std::exchange(last_start, start)));
    recorder.Restart();
    const Lsn until =
        std::min({limit, start + std::max(length, read_again / 4), extent.restart + kLongestRead});
    ASSIGN_OR_RETURN(const uint64_t sent, ReadRange(until));
    ASSIGN_OR_RETURN(extent, source::MeasureSlot(connection_, cursor_));
    recorder.Advance(extent.confirmed);
    RETURN_IF_ERROR(HandOn(/*quiet=*/true));
    // A WAL sender would only compete with the sink, as all it has to do is take the confirmation.
    if (recorder.ReachedEnd()) return WaitUntilDelivered(recorder.position());
    if (recorder.position() <= start) return Unusable("a range did not move the cursor");
    ASSIGN_OR_RETURN(const bool met_large_transactions, MetLargeTransactions());
    if (met_large_transactions) break;
    // Not every role can limit the source's temporary files. Such values stream quickly anyway.
    if (sent > std::max(32 * lag, 4 * source::BytesBetween(start, until))) {
      return Unusable("the changes are far larger than their WAL");
    }
  }

  // The WAL sender will read again from the slot's restart position, and more slowly than this.
  // It takes a second advance to move that position all the way.
  for (int i = 0; i < 2; ++i) {
    source::AdvanceSlot(connection_, feed_.options.slot, feed_.inbox.durable()).IgnoreError();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> CatchUpGear::MetLargeTransactions() {
  // Each range would send an unfinished transaction again from its start.
  if (feed_.recorder.open_stream_bytes() > feed_.options.catch_up_lag) return true;
  const uint64_t before = large_bytes_;
  ASSIGN_OR_RETURN(large_bytes_, source::LargeTransactionBytes(connection_, cursor_));
  return large_bytes_ > before + kMostLargeBytes;
}

absl::StatusOr<uint64_t> CatchUpGear::ReadRange(Lsn until) {
  std::string options;
  for (const auto& [name, value] : PluginOptions(feed_.options)) {
    absl::StrAppend(&options, ", '", name, "', ", value);
  }
  uint64_t bytes = 0;
  uint64_t handed_on = 0;
  const auto record = [&](absl::string_view row) {
    // Any warning comes before the first row, and there is always one for the trailer.
    if (bytes == 0) {
      RETURN_IF_ERROR(feed_.CheckPublicationFound(connection_, absl::OkStatus()));
    }
    ASSIGN_OR_RETURN(const absl::string_view message, OnlyField(row));
    if (message.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(feed_.recorder.Record(message));
    bytes += row.size();
    if (bytes < handed_on + Feed::kLargestGulp) return absl::OkStatus();
    handed_on = bytes;
    return HandOn(/*quiet=*/false);
  };
  // The call holds back vacuum on the source until it is drained, so this must not wait.
  RETURN_IF_ERROR(connection_.CopyOut(
      absl::StrFormat("COPY (SELECT data FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL%s))"
                      " TO STDOUT (FORMAT binary)",
                      pg::QuoteLiteral(cursor_), until.ToString(), options),
      record));
  return bytes;
}

absl::Status CatchUpGear::HandOn(bool quiet) {
  Arrivals arrivals = feed_.recorder.Cut();
  arrivals.quiet = quiet;
  arrivals.in_range = true;
  arrivals.end.reset();
  return feed_.HandOn(std::move(arrivals));
}

absl::Status CatchUpGear::WaitUntilDelivered(Lsn position) {
  while (true) {
    if (MonotonicNow() >= next_confirmation_) {
      RETURN_IF_ERROR(source::AdvanceSlot(connection_, feed_.options.slot, feed_.inbox.durable()));
      next_confirmation_ = MonotonicNow() + kConfirmInterval;
    }
    if (feed_.inbox.delivered() >= position) return absl::OkStatus();
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(2), feed_.stop));
  }
}

}  // namespace pgbarge::cdc
