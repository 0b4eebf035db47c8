#include "lib/apply/sender.h"

#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/state/fail.h"

namespace pgbarge::apply {
namespace {

// Enough for a small batch with its checks, or to cover the round trip with large buffers.
constexpr size_t kMaxPipelines = 4;

// Gives the errors of pgbarge.fail() the meaning that they have for apply.
absl::Status FromFailedCheck(const absl::Status& error) {
  const std::string code = pg::SqlState(error);
  if (code == state::kRowsDiffer) return NeedsRetry(Retry::kWithConflictHandling, error.message());
  if (code == state::kTableAltered) return NeedsRetry(Retry::kWithNewPlans, error.message());
  if (code == state::kProgressOutdated) return Outdated(error.message());
  if (code != state::kProgressMoved) return error;
  return WithHint(error,
                  "Make sure that no other process applies this replication, then run again.");
}

}  // namespace

absl::Status Sender::Send(absl::FunctionRef<absl::Status(pg::Pipeline&)> queue) {
  RETURN_IF_ERROR(EndCopy());
  return Start(TakeUnsent(), queue, nullptr);
}

absl::Status Sender::Start(const std::vector<std::string>& preamble,
                           absl::FunctionRef<absl::Status(pg::Pipeline&)> queue,
                           std::function<void()> on_success) {
  const bool relies_on_unseen_begin =
      !pipelines_.empty() && (preamble.empty() || preamble.front() != kBegin);
  pipelines_.push_back({pg::Pipeline(target_), std::move(on_success)});
  pg::Pipeline& pipeline = pipelines_.back().pipeline;
  // If BEGIN itself has failed, as when it is cancelled, this pipeline would commit on its own. A
  // savepoint makes it fail instead.
  if (relies_on_unseen_begin) {
    RETURN_IF_ERROR(pipeline.Run("SAVEPOINT has_begun"));
    RETURN_IF_ERROR(pipeline.Run("RELEASE has_begun"));
  }
  for (const std::string& sql : preamble) {
    RETURN_IF_ERROR(pipeline.Run(sql));
  }
  RETURN_IF_ERROR(queue(pipeline));
  RETURN_IF_ERROR(pipeline.Send());
  return FinishPipelines(kMaxPipelines);
}

absl::Status Sender::Send(const std::vector<pg::Request>& requests) {
  if (requests.empty()) return absl::OkStatus();
  return Send([&](pg::Pipeline& pipeline) { return pipeline.QueryAll(requests); });
}

absl::Status Sender::SendCommit(std::vector<pg::Request> requests,
                                std::function<void()> on_committed) {
  // In a failed transaction, COMMIT itself would only roll back and succeed.
  if (requests.empty()) requests.push_back({"SELECT"});
  Commit commit = {TakeUnsent(), std::move(requests), std::move(on_committed)};
  if (commit_after_copy_) {
    RETURN_IF_ERROR(EndCopy());
  }
  if (copy_ == nullptr) return Start(std::move(commit));
  EndRun();
  commit_after_copy_ = std::move(commit);
  return absl::OkStatus();
}

absl::Status Sender::Start(Commit commit) {
  const auto queue = [&](pg::Pipeline& pipeline) {
    RETURN_IF_ERROR(pipeline.QueryAll(commit.requests));
    return pipeline.Run("COMMIT");
  };
  return Start(commit.preamble, queue, std::move(commit.on_committed));
}

absl::Status Sender::StartCopies(absl::Span<const TablePlan* const> plans) {
  RETURN_IF_ERROR(Wait());
  std::vector<std::string> statements = TakeUnsent();
  for (const TablePlan* plan : plans) statements.push_back(StartCopySql(*plan));
  return target_.Run(absl::StrJoin(statements, ";"));
}

absl::Status Sender::Copy(absl::Span<const Step> steps, bool waits, const Step*& failed) {
  RETURN_IF_ERROR(StartCopies(Collect(steps, &Step::plan)));
  for (const Step& step : steps) {
    copy_ = std::make_unique<CopyEncoder>(target_, *step.plan());
    for (const Row* row : step.rows) {
      RETURN_IF_ERROR(copy_->Add(*row));
    }
    if (!waits && &step == &steps.back()) {
      copy_->Send();
    } else if (absl::Status ended = EndCopy(); !ended.ok()) {
      failed = &step;
      return ended;
    }
  }
  return absl::OkStatus();
}

absl::Status Sender::StartRun(const TablePlan& plan) {
  RETURN_IF_ERROR(StartCopies({&plan}));
  copy_ = std::make_unique<CopyEncoder>(target_, plan);
  is_run_ = true;
  return absl::OkStatus();
}

void Sender::EndRun() {
  if (std::exchange(is_run_, false)) copy_->Send();
}

absl::Status Sender::EndCopy() {
  is_run_ = false;
  if (copy_ == nullptr) return absl::OkStatus();
  std::optional<Commit> commit = std::exchange(commit_after_copy_, std::nullopt);
  RETURN_IF_ERROR(std::exchange(copy_, nullptr)->Finish());
  return commit ? Start(*std::move(commit)) : absl::OkStatus();
}

absl::Status Sender::Wait() {
  RETURN_IF_ERROR(EndCopy());
  return FinishPipelines(0);
}

// After an error all pipelines are finished, as the later ones only fail in turn.
absl::Status Sender::FinishPipelines(size_t left) {
  absl::Status first_error;
  while (pipelines_.size() > (first_error.ok() ? left : 0)) {
    const absl::Status status = pipelines_.front().pipeline.Finish();
    const std::function<void()> on_success = std::move(pipelines_.front().on_success);
    pipelines_.pop_front();
    if (status.ok() && first_error.ok() && on_success) on_success();
    if (!pg::LeavesConnectionUsable(status)) return status;
    first_error.Update(status);
  }
  return FromFailedCheck(first_error);
}

}  // namespace pgbarge::apply
