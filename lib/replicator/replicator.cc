#include "lib/replicator/replicator.h"

#include <optional>

#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/slots.h"
#include "lib/cdc/stream.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight.h"
#include "lib/replicator/servers.h"
#include "lib/replicator/setup.h"

namespace pgbarge::replicator {
namespace {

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
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
    while (true) {
      const Lsn before = position_;
      absl::Status status = Session();
      if (position_ > before) backoff.Reset();

      // The source raises "undefined function" for a value that has no binary form.
      if (binary_ && started_ &&
          (apply::IsNeedsText(status) ||
           pg::SqlState(status) == pg::sqlstate::kUndefinedFunction)) {
        SwitchToText(status.message());
        continue;
      }
      if (absl::IsUnavailable(status) && started_) {
        const absl::Duration delay = backoff.Next();
        LOG(WARNING) << "reconnecting in " << delay << ": " << status.message();
        status = Sleep(delay, stop_);
        if (status.ok()) continue;
      }
      if (!status.ok() && !absl::IsCancelled(status)) return status;
      return Summary{.reached_end = status.ok(),
                     .position = position_,
                     .transactions = stats_.transactions,
                     .changes = stats_.changes,
                     .conflicts = stats_.conflicts};
    }
  }

 private:
  absl::Status Session() {
    ASSIGN_OR_RETURN(Servers servers, Connect(options_, stop_));
    ASSIGN_OR_RETURN(const Start start, SetUpOrResume(options_, servers));
    position_ = start.position;
    if (binary_ && start.needs_text) SwitchToText(*start.needs_text);
    if (!std::holds_alternative<Never>(options_.end)) {
      // Asked for a given end too, as that makes a quiet source flush its WAL up to here.
      ASSIGN_OR_RETURN(const Lsn now, catalog::CurrentPosition(servers.source));
      if (!end_) end_ = now;
    }
    started_ = true;
    LOG(INFO) << "replicating slot \"" << options_.slot << "\" from " << position_
              << (end_ ? " up to " + end_->ToString() : "");

    ASSIGN_OR_RETURN(state::Skips skips, state::ReadSkips(servers.target, options_.slot));
    apply::Applier applier(servers.source, servers.target,
                           {.policy = {options_.slot, ForApply(options_.on_conflict)},
                            .position = position_,
                            .skips = std::move(skips),
                            .binary = binary_,
                            .memory_limit = options_.memory_limit},
                           stats_);
    absl::Status status = cdc::Stream(
        {.source = options_.source,
         .slot = options_.slot,
         .publication = start.publication,
         .start = position_,
         .end = end_,
         .binary = binary_,
         .encoding = servers.target.Setting("client_encoding"),
         .memory_limit = options_.memory_limit - apply::ApplierMemory(options_.memory_limit),
         .spill_directory = options_.spill_directory,
         .catch_up = options_.catch_up,
         .catch_up_lag = options_.catch_up_lag},
        applier, stop_);
    position_ = applier.position();
    return status;
  }

  void SwitchToText(absl::string_view reason) {
    LOG(INFO) << "reading values as text: " << reason;
    binary_ = false;
  }

  const Options& options_;
  const std::stop_token& stop_;
  std::optional<Lsn> end_;
  bool started_ = false;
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
