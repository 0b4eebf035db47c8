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

// How often the real slot is advanced. Advancing reads WAL too, but it keeps the slot from counting
// as idle.
constexpr absl::Duration kConfirmInterval = absl::Seconds(5);

std::string SlotCopyTag(const std::string& slot) { return "pgbarge cursor " + slot; }

absl::Status Unusable(absl::string_view reason) { return absl::FailedPreconditionError(reason); }

// Values expand when they are decoded, so kMaxRead does not bound the source's temporary files.
absl::Status LimitTemporaryFiles(pg::Connection& connection) {
  absl::Status status = connection
                            .Query(R"(
      SELECT set_config('temp_file_limit', '2GB', false)
      WHERE current_setting('temp_file_limit') = '-1')",
                                   {})
                            .status();
  return pg::SqlState(status) == pg::sqlstate::kInsufficientPrivilege ? absl::OkStatus() : status;
}

// The value in one CopyData message of a one-column binary COPY. Empty for the trailer.
absl::StatusOr<absl::string_view> OnlyField(absl::string_view row) {
  absl::ConsumePrefix(&row, pg::kBinaryCopyHeader);
  if (row == pg::kBinaryCopyTrailer) return absl::string_view();
  constexpr size_t kHeaderSize = sizeof(uint16_t) + sizeof(uint32_t);
  if (row.size() <= kHeaderSize || LoadBigEndian<uint16_t>(row.data()) != 1 ||
      LoadBigEndian<uint32_t>(row.data() + sizeof(uint16_t)) != row.size() - kHeaderSize) {
    return absl::DataLossError("the source sent a malformed COPY row");
  }
  return row.substr(kHeaderSize);
}

}  // namespace

bool DecodesRangesSafely(int version) {
  for (const int first_fixed : {140019, 150014, 160010, 170006}) {
    if (version / 10000 == first_fixed / 10000) return version >= first_fixed;
  }
  return true;
}

SqlReader::SqlReader(const ReceiverContext& context, pg::Connection connection)
    : context_(&context),
      connection_(std::move(connection)),
      slot_copy_(absl::StrCat("pgbarge_cursor_", connection_.session().pid)),
      next_confirmation_(MonotonicNow() + kConfirmInterval) {}

absl::StatusOr<SqlReader> SqlReader::Connect(const ReceiverContext& context,
                                             pg::ConnectOptions connect) {
  absl::StrAppend(&connect.setup_sql, pg::TagSessionSql(SlotCopyTag(context.options.slot)), ";");
  ASSIGN_OR_RETURN(pg::Connection connection, ConnectToSource(connect));
  if (!DecodesRangesSafely(connection.server_version())) {
    return Unusable("it needs PostgreSQL 14.19, 15.14, 16.10, 17.6 or later on the source");
  }
  return SqlReader(context, std::move(connection));
}

absl::StatusOr<SqlReader> SqlReader::Open(const ReceiverContext& context) {
  ASSIGN_OR_RETURN(SqlReader reader,
                   Connect(context, DecodingOptions(context.options, context.stop)));
  RETURN_IF_ERROR(reader.ReadSlots({[&] { return LimitTemporaryFiles(reader.connection_); },
                                    [&] { return reader.CopySlot(); }}));
  RETURN_IF_ERROR(reader.CheckUsable());
  return reader;
}

absl::StatusOr<SqlReader> SqlReader::OpenEarly(const ReceiverContext& context,
                                               const std::vector<Lsn>& ends) {
  // Without the tag of the slot's readers, the session must end by itself if its link is lost.
  pg::ConnectOptions connect = DecodingOptions(context.options, context.stop);
  connect.tag.clear();
  connect.setup_sql += "SET idle_session_timeout = '30s';";
  ASSIGN_OR_RETURN(SqlReader reader, Connect(context, std::move(connect)));
  RETURN_IF_ERROR(
      reader.ReadSlots({[&] { return LimitTemporaryFiles(reader.connection_); },
                        [&] { return reader.CopySlot(); }, [&] { return reader.AdvanceCopy(); }}));
  RETURN_IF_ERROR(reader.CheckUsable());
  for (const Lsn until : ends) {
    context.spooler.Restart();
    RETURN_IF_ERROR(reader.ReadRange(until).status());
    // A walsender spills, and does not stream, what comes before the LSN that it starts at.
    if (context.spooler.open_stream_bytes() > 0) break;
    RETURN_IF_ERROR(reader.PassRange());
  }
  reader.ranges_ = 1;
  return reader;
}

absl::Status SqlReader::Adopt(const ReceiverContext& context) {
  context_ = &context;
  connection_.set_stop(context.stop);
  return connection_.Run("SET idle_session_timeout = 0;" +
                         pg::TagSessionSql(source::ReaderTag(context.options.slot)));
}

absl::Status SqlReader::DropLostSlotCopy(pg::Connection& connection, const std::string& slot) {
  return pg::EndTaggedSessions(connection, SlotCopyTag(slot));
}

// The last free slot is left to those that cannot do without, such as a base backup.
absl::Status SqlReader::CopySlot() {
  ASSIGN_OR_RETURN(const pg::Result copy, connection_.Query(R"(
      SELECT pg_copy_logical_replication_slot($1, $2, true)
      WHERE (SELECT count(*) FROM pg_replication_slots) + 2 <=
            current_setting('max_replication_slots')::int)",
                                                            {context_->options.slot, slot_copy_}));
  return copy.empty() ? Unusable("max_replication_slots leaves no slot to spare")
                      : absl::OkStatus();
}

// This fails if the copy is already beyond the spooler's LSN.
absl::Status SqlReader::AdvanceCopy() {
  if (slots_.copy.confirmed == context_->spooler.position()) return absl::OkStatus();
  return source::AdvanceSlot(connection_, slot_copy_, context_->spooler.position());
}

absl::Status SqlReader::ReadSlots(std::vector<std::function<absl::Status()>> first) {
  first.insert(
      first.end(),
      {[&] { return Store(source::ReadSlotLsns(connection_, slot_copy_), slots_.copy); },
       [&] {
         return Store(source::ReadSlotLsns(connection_, context_->options.slot), slots_.real);
       },
       [&] {
         return Store(source::LargeTransactionBytes(connection_, slot_copy_), slots_.large_bytes);
       }});
  return pg::Overlap({&connection_}, first);
}

absl::Status SqlReader::CheckUsable() const {
  if (slots_.real.waits_for_standbys) {
    return Unusable("only the walsender holds changes back for synchronized_standby_slots");
  }
  if (slots_.copy.restart + kMaxRead * 3 / 4 < context_->spooler.position()) {
    return Unusable("each range would read the WAL again from " + slots_.copy.restart.ToString());
  }
  return absl::OkStatus();
}

absl::Status SqlReader::Run() {
  MessageSpooler& spooler = context_->spooler;
  const uint64_t lag = context_->options.catch_up_lag;
  RETURN_IF_ERROR(ReadSlots({[&] { return AdvanceCopy(); }}));
  const source::SlotLsns& lsns = slots_.copy;

  // A shorter first range puts the sink to work, and longer ones spread the cost of reading again.
  Lsn last_start;
  while (true) {
    RETURN_IF_ERROR(CheckUsable());
    const Lsn start = spooler.position();
    // Reading up to the current WAL LSN can stall on a record that is flushed only in part.
    const bool end_is_near = context_->options.end && *context_->options.end <= lsns.current_wal;
    if (!end_is_near && lsns.current_wal < start + lag) break;
    const Lsn limit =
        end_is_near ? *context_->options.end : Lsn(lsns.current_wal.value() - lag / 2);
    const uint64_t read_again = source::BytesBetween(lsns.restart, start);

    // One range is decoded while the one before it is applied.
    RETURN_IF_ERROR(WaitUntilDelivered(std::exchange(last_start, start)));
    spooler.Restart();
    const Lsn until =
        std::min({limit, start + std::max(lag << std::min(ranges_, 2), read_again / 4),
                  lsns.restart + kMaxRead});
    const uint64_t large_before = slots_.large_bytes;
    ASSIGN_OR_RETURN(const uint64_t sent, ReadRange(until));
    RETURN_IF_ERROR(PassRange());
    // At the end LSN, wait for the sink first. A walsender would only compete with it, and is
    // needed just to take the confirmation.
    if (spooler.ReachedEnd()) return WaitUntilDelivered(spooler.position());
    if (spooler.position() <= start) return Unusable("a range did not advance the slot copy");
    // Each range would send an unfinished transaction again from its start.
    if (spooler.open_stream_bytes() > lag || slots_.large_bytes > large_before + kMaxLargeBytes)
      break;
    // Not every role can limit the source's temporary files. Such values stream quickly anyway.
    if (sent > std::max(32 * lag, 4 * source::BytesBetween(start, until))) {
      return Unusable("the changes are far larger than their WAL");
    }
  }

  // The walsender will read again from the slot's restart_lsn, and more slowly than an advance
  // does. It takes a second advance to move restart_lsn all the way.
  for (int i = 0; i < 2; ++i) {
    source::AdvanceSlot(connection_, context_->options.slot, context_->queue.durable())
        .IgnoreError();
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> SqlReader::ReadRange(Lsn until) {
  std::string options;
  for (const auto& [name, value] : PluginOptions(context_->options)) {
    absl::StrAppend(&options, ", '", name, "', ", value);
  }
  ++ranges_;
  const bool has_lsns = context_->options.change_lsns;
  uint64_t bytes = 0;
  uint64_t enqueued_bytes = 0;
  const auto record = [&](absl::string_view row) {
    // Any warning comes before the first row, and there is always one for the trailer.
    if (bytes == 0) {
      RETURN_IF_ERROR(context_->CheckPublicationFound(connection_, absl::OkStatus()));
    }
    ASSIGN_OR_RETURN(absl::string_view message, OnlyField(row));
    if (message.empty()) return absl::OkStatus();
    Lsn lsn;
    if (has_lsns && message.size() > sizeof(uint64_t)) {
      lsn = Lsn(LoadBigEndian<uint64_t>(message.data()));
      message.remove_prefix(sizeof(uint64_t));
    }
    RETURN_IF_ERROR(context_->spooler.Record(message, lsn));
    bytes += row.size();
    if (bytes < enqueued_bytes + ReceiverContext::kMaxReadChunk) return absl::OkStatus();
    enqueued_bytes = bytes;
    return Enqueue(/*quiet=*/false);
  };
  // The call holds back vacuum on the source until its result has been read, so `record` must not
  // wait.
  RETURN_IF_ERROR(connection_.CopyOut(
      absl::StrFormat(
          "COPY (SELECT %sdata FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL%s))"
          " TO STDOUT (FORMAT binary)",
          has_lsns ? "pg_lsn_send(lsn) || " : "", pg::QuoteLiteral(slot_copy_), until.ToString(),
          options),
      record));
  RETURN_IF_ERROR(Enqueue(/*quiet=*/false));
  RETURN_IF_ERROR(ReadSlots());
  return bytes;
}

absl::Status SqlReader::PassRange() {
  context_->spooler.Advance(slots_.copy.confirmed);
  return Enqueue(/*quiet=*/true);
}

absl::Status SqlReader::Enqueue(bool quiet) {
  MessageBatch batch = context_->spooler.TakeBatch();
  batch.quiet = quiet;
  batch.in_sql_range = true;
  batch.end.reset();
  return context_->Enqueue(std::move(batch));
}

absl::Status SqlReader::WaitUntilDelivered(Lsn position) {
  while (true) {
    if (MonotonicNow() >= next_confirmation_) {
      RETURN_IF_ERROR(
          source::AdvanceSlot(connection_, context_->options.slot, context_->queue.durable()));
      next_confirmation_ = MonotonicNow() + kConfirmInterval;
    }
    if (context_->queue.delivered() >= position) return absl::OkStatus();
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(2), context_->stop));
  }
}

}  // namespace pgbarge::cdc
