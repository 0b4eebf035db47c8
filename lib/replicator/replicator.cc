#include "lib/replicator/replicator.h"

#include <optional>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/stream.h"
#include "lib/pg/error.h"
#include "lib/replicator/advice.h"
#include "lib/replicator/continuity.h"
#include "lib/replicator/drop.h"
#include "lib/replicator/options.h"
#include "lib/replicator/setup.h"
#include "lib/replicator/watch.h"

namespace pgbarge::replicator {
namespace {

// How often in a row the same changes may come back damaged from the spill files.
constexpr int kMostDamagedReads = 3;
// A stop request must not wait for a server that is gone, or for a lock.
constexpr absl::Duration kLongestUndo = absl::Seconds(8);

apply::OnConflict ForApply(OnConflict on_conflict) {
  if (on_conflict == OnConflict::kSkip) return apply::OnConflict::kSkip;
  return on_conflict == OnConflict::kOverwrite ? apply::OnConflict::kOverwrite
                                               : apply::OnConflict::kStop;
}

// One call of Replicate(): a series of sessions. Each starts from what the target has stored and
// checks both servers afresh, so that nothing uncertain outlives a failure.
class Run {
 public:
  Run(const Options& options, const std::stop_token& stop) : options_(options), stop_(stop) {
    if (const Lsn* end = std::get_if<Lsn>(&options.end)) end_ = *end;
  }

  absl::StatusOr<Summary> UntilDone() {
    absl::Status status = Sessions();
    if (stage_ == Stage::kSettingUp) Undo();
    if (!status.ok() && !absl::IsCancelled(status)) return status;
    return Summary{.reached_end = status.ok(),
                   .position = position_,
                   .transactions = stats_.transactions,
                   .changes = stats_.changes,
                   .conflicts = stats_.conflicts};
  }

 private:
  enum class Stage { kChecking, kSettingUp, kSetUp };

  absl::Status Sessions() {
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
    int damaged_reads = 0;
    while (true) {
      const Lsn before = position_;
      absl::Status status = Session();
      if (position_ > before) {
        backoff.Reset();
        damaged_reads = 0;
      }
      // The source raises "undefined function" for a value that has no binary form.
      if (binary_ && stage_ == Stage::kSetUp &&
          (apply::IsNeedsText(status) ||
           pg::SqlState(status) == pg::sqlstate::kUndefinedFunction)) {
        SwitchToText(status.message());
        continue;
      }
      // Until both ends have passed the checks, an outage cannot be told from a wrong address.
      const bool may_pass = (absl::IsUnavailable(status) && stage_ != Stage::kChecking) ||
                            pg::LostLockWait(status) ||
                            (absl::IsDataLoss(status) && ++damaged_reads < kMostDamagedReads);
      if (!may_pass) return status;
      const absl::Duration delay = backoff.Next();
      LOG(WARNING) << "reconnecting in " << delay << ": " << status.message();
      RETURN_IF_ERROR(Sleep(delay, stop_));
    }
  }

  absl::Status Session() {
    Servers servers = Connect(options_, stop_);
    RETURN_IF_ERROR(CheckStop(stop_));
    RETURN_IF_ERROR(servers.source.status());
    RETURN_IF_ERROR(servers.target.status());
    RETURN_IF_ERROR(TakeOver(servers, options_.slot, holder_));
    ASSIGN_OR_RETURN(Survey survey, Admit(servers));
    if (binary_ && survey.needs_text) SwitchToText(*survey.needs_text);

    const bool resumes = survey.replication.is_set_up();
    stage_ = resumes ? Stage::kSetUp : Stage::kSettingUp;
    RETURN_IF_ERROR(resumes ? PrepareToResume(servers, survey) : SetUp(servers, survey));
    stage_ = Stage::kSetUp;
    position_ = survey.progress->position;
    if (!std::holds_alternative<Never>(options_.end)) {
      // Asked for a given end too, as that makes a quiet source flush its WAL up to here.
      ASSIGN_OR_RETURN(const Lsn now, catalog::CurrentPosition(*servers.source));
      if (!end_) end_ = now;
    }
    if (resumes) {
      RETURN_IF_ERROR(ConfirmResume(servers, survey));
    }
    return Follow(servers, survey.replication);
  }

  // A survey without blockers, of a slot that nobody reads.
  absl::StatusOr<Survey> Admit(Servers& servers) {
    Findings findings;
    ASSIGN_OR_RETURN(Survey survey, TakeSurvey(options_, servers, findings));
    if (stage_ == Stage::kSetUp && !survey.replication.is_set_up() && !survey.is_blind) {
      return Refusal(
          absl::StrFormat(
              "the target no longer knows slot \"%s\": it was restored or replaced, or the "
              "replication was dropped",
              options_.slot),
          catalog::kStartOver);
    }
    if (stage_ == Stage::kChecking) {
      if (options_.copy_data && !survey.is_recorded && !survey.is_blind) {
        findings.Block("copy_needed", options_.slot, CopyIsUpToTheUser(options_.slot));
      }
      RETURN_IF_ERROR(Advise(servers, findings));
    }
    warnings_.Log(findings);
    RETURN_IF_ERROR(findings.Verdict());
    ASSIGN_OR_RETURN(const auto slot,
                     WaitForSlot(*servers.source, options_.slot, survey.replication.is_set_up()));
    if (slot.has_value() != survey.slot.has_value()) {
      return absl::UnavailableError(
          absl::StrFormat("slot \"%s\" has just been created or dropped", options_.slot));
    }
    survey.slot = slot;
    return survey;
  }

  absl::Status ConfirmResume(Servers& servers, Survey& survey) {
    if (survey.replication.source_started != servers.lineage->server_started) {
      ASSIGN_OR_RETURN(const cdc::StreamOptions stream, StreamOptions(servers, survey.replication));
      RETURN_IF_ERROR(CheckSameHistory(stream, survey.slot->confirmed, *survey.progress, stop_));
      RETURN_IF_ERROR(WaitForSlot(*servers.source, options_.slot, /*is_ours=*/true).status());
    }
    return Remember(servers, survey.replication);
  }

  absl::Status Follow(Servers& servers, const state::Replication& replication) {
    ASSIGN_OR_RETURN(const cdc::StreamOptions stream, StreamOptions(servers, replication));
    RETURN_IF_ERROR(UseEncoding(servers, stream.encoding));
    pg::Connection& source = *servers.source;
    pg::Connection& target = *servers.target;
    ASSIGN_OR_RETURN(state::Skips skips, state::ReadSkips(target, options_.slot));
    LOG(INFO) << "replicating slot \"" << options_.slot << "\" from " << position_
              << (end_ ? " up to " + end_->ToString() : "");

    apply::Applier applier(source, target,
                           {.policy = {options_.slot, ForApply(options_.on_conflict)},
                            .position = position_,
                            .skips = std::move(skips),
                            .binary = binary_,
                            .memory_limit = options_.memory_limit},
                           stats_);
    Watch watch(applier, source, replication, warnings_);
    absl::Status status = cdc::Stream(stream, watch, stop_);
    position_ = applier.position();
    return status.ok() ? watch.Look() : status;
  }

  absl::StatusOr<cdc::StreamOptions> StreamOptions(Servers& servers,
                                                   const state::Replication& replication) const {
    const std::string encoding = EncodingOfValues(servers);
    ASSIGN_OR_RETURN(const pg::Result name,
                     servers.source->Query("SELECT encode(convert_to($1, $2), 'hex')",
                                           {replication.publication, encoding}));
    return cdc::StreamOptions{
        .source = options_.source,
        .slot = options_.slot,
        .publication = absl::HexStringToBytes(name.front().Text(0)),
        .start = position_,
        .end = end_,
        .binary = binary_,
        .encoding = encoding,
        .memory_limit = options_.memory_limit - apply::ApplierMemory(options_.memory_limit),
        .spill_directory = options_.spill_directory,
        .catch_up = options_.catch_up,
        .catch_up_lag = options_.catch_up_lag,
        .spill_limit = options_.spill_limit,
        .network_timeout = options_.network_timeout};
  }

  void SwitchToText(absl::string_view reason) {
    LOG(INFO) << "reading values as text: " << reason;
    binary_ = false;
  }

  void Undo() {
    const std::stop_source give_up;
    const std::jthread timer([&](const std::stop_token& done) {
      if (Sleep(kLongestUndo, done).ok()) give_up.request_stop();
    });
    const absl::Status undone = UndoSetUp(options_, holder_, give_up.get_token());
    LOG_IF(WARNING, !undone.ok()) << "slot \"" << options_.slot
                                  << "\" and its publication may be left on the source: "
                                  << (absl::IsCancelled(undone) ? "removing them took too long"
                                                                : FirstLine(undone))
                                  << "\nHINT: Run again to use them, or run pgbarge drop.";
  }

  const Options& options_;
  const std::stop_token& stop_;
  std::optional<Lsn> end_;
  Stage stage_ = Stage::kChecking;
  pg::SessionId holder_;
  WarningLog warnings_;
  bool binary_ = true;
  Lsn position_;
  apply::Stats stats_;
};

}  // namespace

absl::StatusOr<Summary> Replicate(const Options& options, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  return Run(options, stop).UntilDone();
}

}  // namespace pgbarge::replicator
