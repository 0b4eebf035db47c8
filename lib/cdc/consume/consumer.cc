#include "lib/cdc/consumer.h"

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/consume/delivery.h"
#include "lib/cdc/consume/set_up.h"
#include "lib/cdc/consume/table_sync.h"
#include "lib/cdc/consume/table_watch.h"
#include "lib/cdc/options.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/cdc/reconnect_loop.h"
#include "lib/cdc/stream_session.h"
#include "lib/source/option_names.h"
#include "lib/source/prerequisites.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::cdc {
namespace {

// A stop request must not wait long for a slow sink, or for a server that is gone.
constexpr absl::Duration kShutdownTimeout = absl::Seconds(2);
constexpr absl::Duration kFlushRetryInterval = absl::Milliseconds(20);
constexpr absl::Duration kWaitNoticeDelay = absl::Seconds(5);
// How long changes first wait for the snapshot of a table sync. It doubles with each attempt.
constexpr absl::Duration kFirstSnapshotWait = absl::Seconds(2);
// A table sync of up to this many times the memory limit is spooled before the sink gets it.
constexpr uint64_t kMaxReadAhead = 4;

absl::StatusOr<int64_t> OldestRunningXid(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query("SELECT pg_snapshot_xmin(pg_current_snapshot())", {}));
  return result.front().Int(0);
}

// Ends the session that reads `part` once it has kept another waiting for a second. The
// application's queries would queue behind that one, for as long as the sink takes.
void GiveWayToDdl(const std::stop_token& stop, pg::SharedConnection& source, const SyncPart& part) {
  while (Sleep(absl::Milliseconds(500), stop).ok()) {
    const absl::StatusOr<pg::Result> ended = source.Call([&](pg::Connection& connection) {
      return connection.Query(R"(
          SELECT pg_terminate_backend($1) WHERE EXISTS (
              SELECT FROM pg_locks WHERE waitstart < now() - interval '1s' AND $1 = ANY (pg_blocking_pids(pid))))",
                              {absl::StrCat(part.reader_pid())});
    });
    if (!ended.ok()) return;
    LOG_IF(WARNING, !ended->empty())
        << "giving way to a command that waits for the table that is being read";
  }
}

// One call of Consume(). Each session goes on from the last LSN that the sink was given.
class Consumer : public ReconnectLoop {
 public:
  Consumer(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop)
      : ReconnectLoop(options.binary, options.end),
        options_(options),
        counters_(options.counters != nullptr ? *options.counters : own_counters_),
        callers_sink_(sink),
        sink_(sink, options, counters_),
        stop_(stop),
        stream_{.source = options.source,
                .slot = options.slot,
                .memory_limit = options.memory_limit,
                .spill_directory = options.spill_directory,
                .catch_up = options.catch_up,
                .catch_up_lag = options.catch_up_lag,
                .spill_limit = options.spill_limit,
                .network_timeout = options.network_timeout,
                .spilled_bytes = &counters_.spill_bytes,
                .messages = options.messages,
                .change_lsns = options.change_lsns} {
    sink_.StartAt(options.start.value_or(Lsn()));
  }

  absl::Status Run() {
    absl::Status status = RunSessions(stop_);
    if (status.ok()) status = Confirm(stop_);
    if (!absl::IsCancelled(status) || !stop_.stop_requested()) return status;
    if (!plan_) return absl::OkStatus();
    // After a stop request, flush and confirm within a timeout. Transactions that are not confirmed
    // in time are delivered again by the next call.
    status = sink_.has_failed() ? absl::OkStatus() : FlushAll(Timeout(kShutdownTimeout).token());
    Confirm(Timeout(kShutdownTimeout).token()).IgnoreError();
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }

 private:
  absl::Status RunSession() override {
    absl::Status status = ConnectAndRead();
    counters_.connected = false;
    if (!sink_.has_failed()) {
      RETURN_IF_ERROR(sink_.AbandonEarly());
    }
    return status;
  }

  Lsn resume_lsn() const override { return sink_.position(); }

  // Until the first session is under way, an outage cannot be told from a wrong address.
  bool MayRetry(const absl::Status& /*failure*/) const override {
    return plan_ && !sink_.has_failed();
  }
  void OnReconnect(const absl::Status& /*failure*/) override { ++counters_.reconnects; }

  absl::Status ConnectAndRead() {
    ASSIGN_OR_RETURN(pg::Connection source, ConnectAsConsumer(stream_, stop_));
    if (!plan_) {
      source::Findings findings;
      RETURN_IF_ERROR(
          findings.AddRows(source::Severity::kBlocker, source, source::kSourceSettingsSql));
      RETURN_IF_ERROR(findings.ToStatus());
    }
    RETURN_IF_ERROR(source::LockSlot(source, options_.slot, holder_));
    ASSIGN_OR_RETURN(const auto slot, source::WaitForSlot(source, options_.slot, /*is_ours=*/true));
    RETURN_IF_ERROR(CheckSameHistory(source));
    RETURN_IF_ERROR(plan_ ? CheckNothingMissed(options_.slot, slot, sink_.position())
                          : SetUp(source));

    ASSIGN_OR_RETURN(auto survey,
                     source::SurveyLeaves(source, plan_->record.state.publication_oid));
    pg::SharedConnection shared(source);
    TableWatch watch(shared, options_, *plan_, std::move(survey));
    const absl::Cleanup end_watch = [&] { sink_.set_hooks({}); };
    RETURN_IF_ERROR(watch.Start());
    ASSIGN_OR_RETURN(const Lsn now, shared.Call(source::CurrentWalLsn));
    ResolveEnd(now);
    counters_.connected = true;
    return Follow(shared, watch);
  }

  // Reads changes up to the end, and turns to a table sync whenever one is due.
  absl::Status Follow(pg::SharedConnection& source, TableWatch& watch) {
    const ConsumerState& state = plan_->record.state;
    while (state.owes_snapshot) {
      RETURN_IF_ERROR(SyncTables(source, watch, absl::InfiniteDuration()));
    }
    LOG(INFO) << "reading slot \"" << options_.slot << "\" from " << sink_.position();
    absl::Duration wait = kFirstSnapshotWait;
    absl::Time next_sync = absl::InfinitePast();
    int64_t last_oldest = 0;
    while (true) {
      bool is_sync_due = false;
      const absl::Status read = Read(source, watch, end_, [&] {
        RETURN_IF_ERROR(watch.Step(sink_.durable()));
        if (!watch.wants_sync() || MonotonicNow() < next_sync) return absl::OkStatus();
        // The transaction that has outlasted one attempt would outlast another.
        ASSIGN_OR_RETURN(const int64_t oldest, source.Call(OldestRunningXid));
        is_sync_due = std::exchange(last_oldest, oldest) != oldest || wait == kFirstSnapshotWait;
        next_sync = MonotonicNow() + absl::Seconds(1);
        return is_sync_due ? Outdated("a table sync is due") : absl::OkStatus();
      });
      if (!is_sync_due) {
        RETURN_IF_ERROR(read);
        RETURN_IF_ERROR(FlushAll(stop_));
        RETURN_IF_ERROR(watch.Finish(sink_.durable()));
        if (state.pending.empty()) return absl::OkStatus();
      }
      RETURN_IF_ERROR(SyncTables(source, watch, is_sync_due ? wait : absl::InfiniteDuration()));
      // After a failed attempt, the changes flow for as long as they have waited.
      next_sync = MonotonicNow() + (state.pending.empty() ? absl::ZeroDuration() : wait);
      wait = state.pending.empty() ? kFirstSnapshotWait : 2 * wait;
    }
  }

  // Gives the sink the changes up to `end`. `after_flush` may end that with an error.
  absl::Status Read(pg::SharedConnection& source, TableWatch& watch, std::optional<Lsn> end,
                    std::function<absl::Status()> after_flush) {
    const ConsumerState& state = plan_->record.state;
    sink_.Follow(*plan_);
    sink_.set_hooks({std::bind_front(&TableWatch::Note, &watch), std::move(after_flush)});
    const absl::Cleanup unhook = [&] { sink_.set_hooks({}); };
    while (!end || sink_.position() < *end || !has_read_) {
      const bool awaits_capture = state.capture_table != 0 && sink_.position() < state.capture_lsn;
      stream_.start = sink_.position();
      stream_.end =
          awaits_capture ? std::min(state.capture_lsn, end.value_or(state.capture_lsn)) : end;
      stream_.schema_records = state.capture_table != 0 && !awaits_capture;
      stream_.binary = binary_;
      session_state_.durable = sink_.durable();
      has_read_ = true;
      RETURN_IF_ERROR(source.Call(source::WaitForSlot, options_.slot, /*is_ours=*/false).status());
      RETURN_IF_ERROR(StreamSession(stream_, session_state_, sink_, stop_));
      // The sink's LSN stays below an end that lies inside a commit record.
      if (stream_.end == end) break;
    }
    return absl::OkStatus();
  }

  // Delivers the snapshot that is owed, or else the rows of the pending tables, after the changes
  // that come before them. The tables stay pending if the snapshot takes longer than `wait`, or if
  // DDL gets in between.
  absl::Status SyncTables(pg::SharedConnection& source, TableWatch& watch, absl::Duration wait) {
    ConsumerState& state = plan_->record.state;
    RETURN_IF_ERROR(sink_.AbandonEarly());
    const Timeout timeout(wait, stop_);
    const SyncRequest request = {
        .connect = SourceOptions(stream_, stop_),
        .give_up = timeout.token(),
        .publication = state.publication,
        .tables = state.pending,
        .is_snapshot = state.owes_snapshot,
        .leaves_out_outbox = plan_->leaves_out_outbox(),
        .in_parts = !state.owes_snapshot || options_.split_snapshot,
        .truncates = !state.owes_snapshot ||
                     (options_.split_snapshot && std::exchange(may_have_rows_, true))};
    absl::StatusOr<std::vector<SyncPart>> parts =
        PlanSync(request, session_state_.tables, *session_state_.types);
    if (absl::IsCancelled(parts.status()) && !stop_.stop_requested()) {
      LOG(INFO) << "the table sync waits for the source's open transactions";
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(parts.status());
    const Lsn start = parts->front().transaction.commit_lsn;
    if (!request.is_snapshot) {
      RETURN_IF_ERROR(Read(source, watch, start, nullptr));
      // The sink's next LSN would pass a transaction that it lacks.
      if (sink_.position() != start) return Outdated("the changes did not end at the snapshot");
    }
    // A table that is in no part is no longer published.
    for (const auto& [oid, sync] : request.tables) {
      if (absl::c_none_of(*parts, [oid = oid](const SyncPart& part) {
            return absl::c_linear_search(part.tables, oid);
          }))
        state.pending.erase(oid);
    }
    LOG(INFO) << "reading the existing rows, as of " << parts->back().transaction.end_lsn;
    absl::Status delivered = Deliver(source, *std::move(parts), watch);
    if (!absl::IsAborted(delivered) || sink_.has_failed()) return delivered;
    LOG(INFO) << FirstLine(delivered);
    return absl::OkStatus();
  }

  absl::Status DeliverPart(pg::SharedConnection& source, const SyncPart& part, bool reads_ahead) {
    const std::jthread watch(GiveWayToDdl, std::ref(source), std::cref(part));
    if (reads_ahead &&
        part.transaction.changes->byte_size() <= kMaxReadAhead * options_.memory_limit) {
      ASSIGN_OR_RETURN(spool::Spool spool, OpenSpool(stream_));
      if (absl::Status read = part.ReadAhead(spool); !absl::IsResourceExhausted(read)) {
        RETURN_IF_ERROR(read);
      }
    }
    return part.tables.empty() && !part.transaction.is_snapshot ? absl::OkStatus()
                                                                : sink_.WriteRows(part);
  }

  absl::Status Deliver(pg::SharedConnection& source, std::vector<SyncPart> parts,
                       TableWatch& watch) {
    ConsumerState& state = plan_->record.state;
    for (SyncPart& part : parts) {
      const bool is_first_snapshot =
          state.owes_snapshot || absl::c_any_of(part.tables, [&](Oid oid) {
            return state.pending[oid] == Sync::kSnapshot;
          });
      RETURN_IF_ERROR(DeliverPart(source, part, /*reads_ahead=*/!is_first_snapshot));
      RETURN_IF_ERROR(FlushAll(stop_));
      if (std::exchange(state.owes_snapshot, false)) {
        for (const SyncPart& later : parts) {
          for (const Oid oid : later.tables) state.pending[oid] = Sync::kSnapshot;
        }
      }
      counters_.tables_synced += part.tables.size();
      RETURN_IF_ERROR(watch.Synced(part.tables, sink_.durable()));
      part = {};
    }
    return absl::OkStatus();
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

  absl::Status SetUp(pg::Connection& source) {
    source::Findings findings;
    ASSIGN_OR_RETURN(ConsumerPlan plan, PlanConsumer(source, options_, findings));
    source::WarningLog().Log(findings);
    RETURN_IF_ERROR(findings.ToStatus());
    LOG_IF(INFO, options_.snapshot == Snapshot::kIfNoSlot && !plan.takes_snapshot)
        << "taking no snapshot, as slot \"" << options_.slot << "\" exists";
    RETURN_IF_ERROR(callers_sink_.OnSource({.system_id = identity_->system_id,
                                            .database = source.Parameters()["dbname"],
                                            .slot = options_.slot,
                                            .is_sql_ascii = stream_.encoding == "SQL_ASCII",
                                            .is_first_start = !plan.slot}));
    may_have_rows_ = plan.slot && plan.record.state.owes_snapshot;
    RETURN_IF_ERROR(SetUpConsumer(source, options_, plan));
    stream_.publication = plan.publication.name;
    if (sink_.position() == Lsn()) {
      ASSIGN_OR_RETURN(const source::SlotLsns lsns, source::ReadSlotLsns(source, options_.slot));
      sink_.StartAt(std::max(lsns.confirmed, plan.record.state.position));
    }
    plan_ = std::move(plan);
    return absl::OkStatus();
  }

  absl::Status FlushAll(const std::stop_token& stop) {
    absl::Time next_notice = MonotonicNow() + kWaitNoticeDelay;
    while (sink_.durable() < sink_.position()) {
      if (MonotonicNow() > next_notice) {
        LOG(INFO) << "waiting for the destination to take all up to " << sink_.position();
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
    if (slot && plan_->record.is_unsaved) {
      RETURN_IF_ERROR(plan_->record.Save(source));
    }
    if (!slot || slot->confirmed >= sink_.durable()) return absl::OkStatus();
    return Annotate(source::AdvanceSlot(source, options_.slot, sink_.durable()),
                    "could not confirm the end position to the source");
  }

  const ConsumeOptions& options_;
  Counters own_counters_;
  Counters& counters_;
  Sink& callers_sink_;
  Delivery sink_;
  const std::stop_token& stop_;
  StreamOptions stream_;
  SessionState session_state_ = {.types = ColumnTypes(), .checks_spill_files = true};
  pg::SessionId holder_;
  std::optional<source::SystemIdentity> identity_;
  std::optional<ConsumerPlan> plan_;  // Set once the source is set up.
  bool may_have_rows_ = false;  // An earlier attempt at the snapshot may have reached the sink.
  bool has_read_ = false;  // The sink is flushed at least once, even if the end is at the start.
};

}  // namespace

absl::Status Consume(const ConsumeOptions& options, Sink& sink, const std::stop_token& stop) {
  return source::InTermsOf(options, [&] {
    RETURN_IF_ERROR(CheckOptions(options));
    RETURN_IF_ERROR(spool::Spool::Open(options.memory_limit, options.spill_directory).status());
    return Consumer(options, sink, stop).Run();
  });
}

}  // namespace pgbarge::cdc
