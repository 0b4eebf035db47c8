#include "lib/cdc/consumer.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/consumer_publication.h"
#include "lib/cdc/options.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/cdc/reconnect_loop.h"
#include "lib/cdc/snapshot.h"
#include "lib/cdc/stream_session.h"
#include "lib/cdc/tracked_sink.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/prerequisites.h"
#include "lib/source/publication_monitor.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::cdc {
namespace {

// A stop request must not wait long for a slow sink, or for a server that is gone.
constexpr absl::Duration kShutdownTimeout = absl::Seconds(2);
constexpr absl::Duration kFlushRetryInterval = absl::Milliseconds(20);
constexpr absl::Duration kWaitNoticeDelay = absl::Seconds(5);

constexpr const char* kRestartToAccept =
    "start again; the next start takes the publication as it is.";

source::ReaderWording SinkWording() {
  return {.name = "the sink",
          .start_over = std::string(kStartAfresh),
          .how_to_accept = [](const std::set<Oid>& /*members*/) { return kRestartToAccept; }};
}

// Runs a query of source/prerequisites.h, and returns an error that lists each unmet requirement.
absl::Status Require(pg::Connection& source, const std::string& sql,
                     const std::vector<std::string>& parameters = {}) {
  source::Findings findings;
  RETURN_IF_ERROR(findings.AddRows(source::Severity::kBlocker, source, sql, parameters));
  return findings.ToStatus();
}

// One call of Consume(). Each session goes on from the last LSN that the sink was given.
class Consumer : public ReconnectLoop {
 public:
  Consumer(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop)
      : ReconnectLoop(options.binary, options.end),
        options_(options),
        sink_(sink),
        stop_(stop),
        stream_{.source = options.source,
                .slot = options.slot,
                .memory_limit = options.memory_limit,
                .spill_directory = options.spill_directory,
                .catch_up = options.catch_up,
                .catch_up_lag = options.catch_up_lag,
                .spill_limit = options.spill_limit,
                .network_timeout = options.network_timeout,
                .messages = options.messages} {
    sink_.StartAt(options.start.value_or(Lsn()));
  }

  absl::Status Run() {
    absl::Status status = RunSessions(stop_);
    if (status.ok()) status = FlushAll(stop_);
    if (status.ok()) status = Confirm(stop_);
    if (!absl::IsCancelled(status) || !stop_.stop_requested()) return status;
    if (!is_set_up_) return absl::OkStatus();
    // After a stop request, flush and confirm within a timeout. Transactions that are not confirmed
    // in time are delivered again by the next call.
    status = sink_.has_failed() ? absl::OkStatus() : FlushAll(Timeout(kShutdownTimeout).token());
    Confirm(Timeout(kShutdownTimeout).token()).IgnoreError();
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }

 private:
  absl::Status RunSession() override {
    absl::Status status = ConnectAndRead();
    if (!sink_.has_failed()) {
      RETURN_IF_ERROR(sink_.AbandonEarly());
    }
    return status;
  }

  Lsn resume_lsn() const override { return sink_.position(); }

  // Until the first session is under way, an outage cannot be told from a wrong address.
  bool MayRetry(const absl::Status& /*failure*/) const override {
    return is_set_up_ && !sink_.has_failed();
  }

  absl::Status ConnectAndRead() {
    ASSIGN_OR_RETURN(pg::Connection source, ConnectToSource(SourceOptions(stream_, stop_)));
    // The text of a SQL_ASCII database need not be valid in any other encoding.
    if (source.Setting("server_encoding") == "SQL_ASCII") {
      stream_.encoding = "SQL_ASCII";
      RETURN_IF_ERROR(source.Run("SET client_encoding = SQL_ASCII"));
    }
    RETURN_IF_ERROR(Require(source, source::kSourceSettingsSql));
    RETURN_IF_ERROR(Require(source, source::kSynchronousStandbySql));
    RETURN_IF_ERROR(source::LockSlot(source, options_.slot, holder_));
    ASSIGN_OR_RETURN(const auto slot, source::WaitForSlot(source, options_.slot, /*is_ours=*/true));
    RETURN_IF_ERROR(CheckSameHistory(source));
    RETURN_IF_ERROR(CheckNothingMissed(slot));
    if (!is_set_up_) {
      RETURN_IF_ERROR(SetUp(source, slot));
      is_set_up_ = true;
    }

    pg::SharedConnection shared(source);
    source::PublicationMonitor monitor(shared, monitored_);
    sink_.set_after_flush([&] { return CheckPublication(monitor, monitor.change()); });
    const absl::Cleanup end_monitoring = [&] {
      sink_.set_after_flush(nullptr);
      monitored_.publication.members = monitor.members();
    };
    RETURN_IF_ERROR(CheckPublication(monitor, monitor.Poll()));

    LOG(INFO) << "reading slot \"" << options_.slot << "\" from " << sink_.position();
    stream_.start = sink_.position();
    stream_.end = end_;
    stream_.binary = binary_;
    session_state_.durable = sink_.durable();
    RETURN_IF_ERROR(StreamSession(stream_, session_state_, sink_, stop_));
    return CheckPublication(monitor, monitor.Poll());
  }

  // Refuses if the monitor has found a change that may have hidden rows, and warns of new tables.
  absl::Status CheckPublication(source::PublicationMonitor& monitor,
                                const absl::StatusOr<source::PublicationChange>& change) {
    const std::string& name = stream_.publication;
    for (const source::UserTable& table : monitor.TakeNewTables()) {
      LOG_IF(WARNING, warned_.insert(table.oid).second) << absl::StreamFormat(
          "table %s is not in publication \"%s\", so its changes are left out\nHINT: To get them "
          "from now on, see that it has a primary key, and run on the source: ALTER PUBLICATION %s "
          "ADD TABLE %s;",
          table.name.ToString(), name, pg::QuoteIdentifier(name), table.name.Quoted());
    }
    if (!change.ok() || *change != source::PublicationChange::kOptionsChanged)
      return change.status();
    return Refusal(
        absl::StrFormat("publication \"%s\" was altered or dropped on the source, so changes may "
                        "have been missed",
                        name),
        absl::StrCat(kStartAfresh, " Or, if you know that none were, ", kRestartToAccept));
  }

  // Refuses a source that is not the database of the last session, or whose WAL lacks what the sink
  // has. It also proves, before anything is created, that the role may decode.
  absl::Status CheckSameHistory(pg::Connection& source) {
    ASSIGN_OR_RETURN(const source::SystemIdentity now,
                     source::IdentifySystem(SourceOptions(stream_, stop_)));
    const source::SystemIdentity before = identity_.value_or(now);
    if (before.system_id != now.system_id || before.database_oid != now.database_oid) {
      return Refusal("the source is now another database or cluster than at the start",
                     absl::StrCat("Check where its address leads. ", kStartAfresh));
    }
    ASSIGN_OR_RETURN(const source::WalEnd wal_end, source::ReadWalEnd(source));
    RETURN_IF_ERROR(source::CheckWalContains(now, wal_end, before.timelines.back(),
                                             before.server_started, sink_.position(),
                                             SinkWording()));
    identity_ = now;
    return absl::OkStatus();
  }

  absl::Status CheckNothingMissed(const std::optional<source::Slot>& slot) {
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
    return absl::OkStatus();
  }

  absl::Status SetUp(pg::Connection& source, const std::optional<source::Slot>& slot) {
    ASSIGN_OR_RETURN(source::PublicationRequest publication,
                     FindPublication(source, options_, slot.has_value()));
    stream_.publication = publication.name;
    const bool has_start = sink_.position() != Lsn();
    const bool takes_snapshot = options_.snapshot == Snapshot::kIfNoStart
                                    ? !has_start
                                    : options_.snapshot == Snapshot::kIfNoSlot && !slot;
    LOG_IF(INFO, options_.snapshot == Snapshot::kIfNoSlot && slot)
        << "taking no snapshot, as slot \"" << options_.slot << "\" exists";
    if (const int needed = (slot ? 0 : 1) + (takes_snapshot ? 1 : 0); needed > 0) {
      RETURN_IF_ERROR(Require(source, source::kFreeSlotsSql, {absl::StrCat(needed)}));
    }
    ASSIGN_OR_RETURN(const Lsn now, source::CurrentWalLsn(source));
    ResolveEnd(now);

    RETURN_IF_ERROR(PreparePublication(source, options_.slot, publication));
    const Oid oid = publication.existing->oid;
    ASSIGN_OR_RETURN(const auto members, source::ListPublishedObjects(source, oid));
    monitored_ = {.publication = {publication.name, oid, publication.existing->xmin,
                                  publication.selection.has_value(), members,
                                  /*may_recreate=*/publication.selection.has_value()},
                  .wording = SinkWording(),
                  .reader = source::Reader::kConsumer,
                  .selection = publication.selection};
    // Once the publication's comment names the slot, a missing slot means that changes were missed.
    const auto record_slot = [&] {
      return source::JoinPublication(source, publication.name, oid, options_.slot,
                                     source::Reader::kConsumer);
    };
    if (takes_snapshot && options_.snapshot == Snapshot::kIfNoSlot) {
      RETURN_IF_ERROR(CreateSlotAfterSnapshot(source));
      return record_slot();
    }
    if (!slot) {
      RETURN_IF_ERROR(source::CreateSlot(source, options_.slot));
    }
    RETURN_IF_ERROR(record_slot());
    if (takes_snapshot) return DeliverSnapshot(source);
    if (has_start) return absl::OkStatus();
    ASSIGN_OR_RETURN(const source::SlotLsns lsns, source::ReadSlotLsns(source, options_.slot));
    sink_.StartAt(lsns.confirmed);
    return absl::OkStatus();
  }

  // Delivers the snapshot, and only then creates the slot, so that the slot's existence shows that
  // the snapshot is complete. A temporary slot retains the WAL meanwhile.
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

  // Advances the slot to the sink's durable LSN, if the last session has not confirmed that.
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
  SessionState session_state_ = {.types = ColumnTypes(), .checks_spill_files = true};
  pg::SessionId holder_;
  std::optional<source::SystemIdentity> identity_;
  source::PublicationMonitor::Options monitored_;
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
