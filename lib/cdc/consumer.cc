#include "lib/cdc/consumer.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/options.h"
#include "lib/cdc/publication.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/cdc/snapshot.h"
#include "lib/cdc/stream_session.h"
#include "lib/cdc/tracked_sink.h"
#include "lib/pg/error.h"
#include "lib/source/prerequisites.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::cdc {
namespace {

// A stop request must not wait long for a slow sink, or for a server that is gone.
constexpr absl::Duration kShutdownTimeout = absl::Seconds(2);
constexpr absl::Duration kFlushRetryInterval = absl::Milliseconds(20);
constexpr absl::Duration kWaitNoticeDelay = absl::Seconds(5);
constexpr absl::Duration kNewTableInterval = absl::Minutes(1);

// One call of Consume(): a series of sessions, each of which goes on from what the sink was given.
class Consumer {
 public:
  Consumer(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop)
      : options_(options),
        sink_(sink),
        stop_(stop),
        stream_{.source = options.source,
                .slot = options.slot,
                .binary = options.binary,
                .memory_limit = options.memory_limit,
                .spill_directory = options.spill_directory,
                .catch_up = options.catch_up,
                .catch_up_lag = options.catch_up_lag,
                .spill_limit = options.spill_limit,
                .network_timeout = options.network_timeout,
                .messages = options.messages} {
    sink_.StartAt(options.start.value_or(Lsn()));
    if (const Lsn* end = std::get_if<Lsn>(&options.end)) stream_.end = *end;
  }

  absl::Status Run() {
    absl::Status status = Sessions();
    if (status.ok()) status = FlushAll(stop_);
    if (status.ok()) status = Confirm(stop_);
    if (!absl::IsCancelled(status) || !stop_.stop_requested()) return status;
    if (!is_set_up_) return absl::OkStatus();
    // What is not confirmed in time merely comes again.
    status = sink_.has_failed() ? absl::OkStatus() : FlushAll(Timeout(kShutdownTimeout).token());
    Confirm(Timeout(kShutdownTimeout).token()).IgnoreError();
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }

 private:
  absl::Status Sessions() {
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
    while (true) {
      const Lsn before = sink_.position();
      absl::Status status = Session();
      if (sink_.has_failed()) return status;
      RETURN_IF_ERROR(sink_.AbandonEarly());
      // Until the first session is under way, an outage cannot be told from a wrong address.
      if (!is_set_up_) return status;
      // The source raises "undefined function" for a value that has no binary form.
      if (stream_.binary && pg::SqlState(status) == pg::sqlstate::kUndefinedFunction) {
        LOG(INFO) << "reading values as text: " << FirstLine(status);
        stream_.binary = false;
        continue;
      }
      if (!absl::IsUnavailable(status)) return status;
      if (sink_.position() > before) backoff.Reset();
      const absl::Duration delay = backoff.Next();
      LOG(WARNING) << "reconnecting in " << delay << ": " << status.message();
      RETURN_IF_ERROR(Sleep(delay, stop_));
    }
  }

  absl::Status Session() {
    ASSIGN_OR_RETURN(pg::Connection source, ConnectToSource(SourceOptions(stream_, stop_)));
    // Its text need not be valid in any other encoding.
    if (source.Setting("server_encoding") == "SQL_ASCII") {
      stream_.encoding = "SQL_ASCII";
      RETURN_IF_ERROR(source.Run("SET client_encoding = SQL_ASCII"));
    }
    RETURN_IF_ERROR(Require(source, source::kSourceSettingsSql));
    RETURN_IF_ERROR(Require(source, source::kSynchronousStandbySql));
    RETURN_IF_ERROR(source::LockSlot(source, options_.slot, holder_));
    ASSIGN_OR_RETURN(const auto slot, source::WaitForSlot(source, options_.slot, /*is_ours=*/true));
    RETURN_IF_ERROR(CheckNothingMissed(source, slot));
    ASSIGN_OR_RETURN(Publication publication,
                     Publication::Find(source, options_, slot.has_value()));
    stream_.publication = publication.name();
    if (!is_set_up_) {
      RETURN_IF_ERROR(SetUp(source, slot, publication));
      is_set_up_ = true;
    }

    // The look for new tables holds up delivery.
    RETURN_IF_ERROR(source.Run("SET lock_timeout = '50ms'"));
    absl::Time next_look = absl::InfinitePast();
    const auto look_for_new_tables = [&] {
      if (MonotonicNow() < next_look) return absl::OkStatus();
      next_look = MonotonicNow() + kNewTableInterval;
      const absl::Status status = publication.WarnOfMissingTables(warned_);
      return pg::LostLockWait(status) ? absl::OkStatus() : status;
    };
    RETURN_IF_ERROR(look_for_new_tables());
    sink_.set_chore(look_for_new_tables);
    const absl::Cleanup end_chore = [&] { sink_.set_chore(nullptr); };

    LOG(INFO) << "reading slot \"" << options_.slot << "\" from " << sink_.position();
    stream_.start = sink_.position();
    session_state_.durable = sink_.durable();
    return StreamSession(stream_, session_state_, sink_, stop_);
  }

  absl::Status CheckNothingMissed(pg::Connection& source, const std::optional<source::Slot>& slot) {
    const std::string& name = options_.slot;
    const Lsn position = sink_.position();
    if (slot) {
      RETURN_IF_ERROR(source::CheckSlotKind(name, *slot));
      RETURN_IF_ERROR(source::CheckNotInvalidated(name, *slot, kStartAfresh));
    }
    if (position == Lsn()) return absl::OkStatus();
    const auto cannot_resume = [&](absl::string_view cause, absl::string_view hint) {
      return Refusal(absl::StrFormat("cannot resume from %s: %s", position.ToString(), cause),
                     absl::StrCat(hint, kStartAfresh));
    };
    if (!slot) {
      return cannot_resume(
          absl::StrFormat("the source has no slot \"%s\", so changes may have been missed", name),
          "Check the source and the slot's name. ");
    }
    if (slot->confirmed > position) {
      return cannot_resume(
          absl::StrFormat("slot \"%s\" is already at %s, and the changes in between are gone", name,
                          slot->confirmed.ToString()),
          "Another consumer has read the slot, or the sink has not stored a position that Flush() "
          "returned. ");
    }
    ASSIGN_OR_RETURN(const source::SlotLsns lsns, source::ReadSlotLsns(source, name));
    if (position <= lsns.current_wal) return absl::OkStatus();
    ASSIGN_OR_RETURN(const pg::Result standby, source.Query("SELECT pg_is_in_recovery()", {}));
    const absl::Status diverged =
        cannot_resume("the source's WAL ends at " + lsns.current_wal.ToString(),
                      "The source was restored, or is another server. ");
    // A standby that has restarted replays its WAL again.
    return standby.front().Bool(0) ? WithCode(diverged, absl::StatusCode::kUnavailable) : diverged;
  }

  absl::Status SetUp(pg::Connection& source, const std::optional<source::Slot>& slot,
                     Publication& publication) {
    const bool has_start = sink_.position() != Lsn();
    const bool takes_snapshot = options_.snapshot == Snapshot::kIfNoStart
                                    ? !has_start
                                    : options_.snapshot == Snapshot::kIfNoSlot && !slot;
    LOG_IF(INFO, options_.snapshot == Snapshot::kIfNoSlot && slot)
        << "taking no snapshot, as slot \"" << options_.slot << "\" exists";
    RETURN_IF_ERROR(CheckMayDecode());
    if (const int needed = (slot ? 0 : 1) + (takes_snapshot ? 1 : 0); needed > 0) {
      RETURN_IF_ERROR(Require(source, source::kFreeSlotsSql, {absl::StrCat(needed)}));
    }
    if (!std::holds_alternative<Never>(options_.end)) {
      // Asked for a given end too, as that makes a quiet source flush its WAL up to here.
      ASSIGN_OR_RETURN(const Lsn now, source::CurrentWalLsn(source));
      stream_.end = stream_.end.value_or(now);
    }
    RETURN_IF_ERROR(publication.Prepare());

    if (takes_snapshot && options_.snapshot == Snapshot::kIfNoSlot) {
      RETURN_IF_ERROR(CreateSlotAfterSnapshot(source));
      return publication.RecordSlotExists();
    }
    if (!slot) {
      RETURN_IF_ERROR(source::CreateSlot(source, options_.slot));
    }
    RETURN_IF_ERROR(publication.RecordSlotExists());
    if (takes_snapshot) return DeliverSnapshot(source);
    if (has_start) return absl::OkStatus();
    ASSIGN_OR_RETURN(const source::SlotLsns lsns, source::ReadSlotLsns(source, options_.slot));
    sink_.StartAt(lsns.confirmed);
    return absl::OkStatus();
  }

  // Before anything is created.
  absl::Status CheckMayDecode() const {
    pg::ConnectOptions connect = SourceOptions(stream_, stop_);
    connect.replication = true;
    const absl::Status status = ConnectToSource(connect).status();
    return absl::IsUnavailable(status) ? WithHint(status, source::kReplicationHint) : status;
  }

  // A temporary slot holds the WAL meanwhile, so that the real one shows that the snapshot is done.
  absl::Status CreateSlotAfterSnapshot(pg::Connection& source) {
    const std::string temporary = absl::StrCat("pgbarge_starting_", source.session().pid);
    RETURN_IF_ERROR(source::CreateSlot(source, temporary, /*temporary=*/true));
    RETURN_IF_ERROR(DeliverSnapshot(source));
    RETURN_IF_ERROR(source::AdvanceSlot(source, temporary, sink_.position()));
    RETURN_IF_ERROR(Annotate(source
                                 .Query("SELECT pg_copy_logical_replication_slot($1, $2, false)",
                                        {temporary, options_.slot})
                                 .status(),
                             absl::StrFormat("could not create slot \"%s\"", options_.slot)));
    return source.Query("SELECT pg_drop_replication_slot($1)", {temporary}).status();
  }

  absl::Status DeliverSnapshot(pg::Connection& source) {
    {
      ASSIGN_OR_RETURN(const Transaction snapshot,
                       TakeSnapshot(source, SourceOptions(stream_, stop_), stream_.publication,
                                    session_state_.tables, *session_state_.types));
      LOG(INFO) << "reading the existing rows, as of " << snapshot.end_lsn;
      RETURN_IF_ERROR(sink_.Write(snapshot));
    }
    return FlushAll(stop_);
  }

  absl::Status FlushAll(const std::stop_token& stop) {
    absl::Time next_notice = MonotonicNow() + kWaitNoticeDelay;
    while (sink_.durable() < sink_.position()) {
      if (MonotonicNow() > next_notice) {
        LOG(INFO) << "waiting for the reader to take all up to " << sink_.position();
        next_notice = absl::InfiniteFuture();
      }
      ASSIGN_OR_RETURN(const Lsn durable, sink_.Flush(sink_.position()));
      if (durable < sink_.position()) {
        RETURN_IF_ERROR(Sleep(kFlushRetryInterval, stop));
      }
    }
    return absl::OkStatus();
  }

  // Brings the slot up to what is durable, where the last session has not.
  absl::Status Confirm(const std::stop_token& stop) {
    ASSIGN_OR_RETURN(pg::Connection source, ConnectToSource(SourceOptions(stream_, stop)));
    RETURN_IF_ERROR(source::LockSlot(source, options_.slot, holder_));
    ASSIGN_OR_RETURN(const auto slot, source::WaitForSlot(source, options_.slot, /*is_ours=*/true));
    if (!slot || slot->confirmed >= sink_.durable()) return absl::OkStatus();
    return Annotate(source::AdvanceSlot(source, options_.slot, sink_.durable()),
                    "could not confirm the end position to the source");
  }

  const ConsumeOptions& options_;
  TrackedSink sink_;
  const std::stop_token& stop_;
  StreamOptions stream_;
  SessionState session_state_ = {.types = ColumnTypes()};
  pg::SessionId holder_;
  std::set<Oid> warned_;
  bool is_set_up_ = false;
};

}  // namespace

absl::Status Consume(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  RETURN_IF_ERROR(spool::Spool::Open(options.memory_limit, options.spill_directory).status());
  return Consumer(options, sink, stop).Run();
}

}  // namespace pgbarge::cdc
