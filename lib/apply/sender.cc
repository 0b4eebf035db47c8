#include "lib/apply/sender.h"

#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/state/fail.h"

namespace pgbarge::apply {
namespace {

// These bound the results that wait in memory, and how long an error can go unnoticed.
constexpr int kMaxPartsOfPipeline = 8;
constexpr size_t kMaxCommitsUnderWay = 2;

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

absl::StatusOr<pg::Pipeline*> Sender::Continue(const std::vector<std::string>& preamble) {
  if (!pipelines_.empty() && pipelines_.back().parts >= kMaxPartsOfPipeline) {
    RETURN_IF_ERROR(FinishPipelines(0));
  }
  if (pipelines_.empty() || pipelines_.back().on_committed)
    pipelines_.push_back({pg::Pipeline(target_)});
  Sent& open = pipelines_.back();
  ++open.parts;
  for (const std::string& sql : preamble) {
    RETURN_IF_ERROR(
        open.pipeline.Queue({.sql = sql, .name = sql == "BEGIN" ? "pgbarge_BEGIN" : ""}));
  }
  return &open.pipeline;
}

absl::Status Sender::Send(absl::FunctionRef<absl::Status(pg::Pipeline&)> queue) {
  RETURN_IF_ERROR(EndCopy());
  ASSIGN_OR_RETURN(pg::Pipeline* const pipeline, Continue(TakeUnsent()));
  return queue(*pipeline);
}

absl::Status Sender::Send(const std::vector<pg::Request>& requests) {
  if (requests.empty()) return absl::OkStatus();
  return Send([&](pg::Pipeline& pipeline) { return pipeline.QueryAll(requests); });
}

absl::Status Sender::SendCommit(std::vector<pg::Request> requests, bool is_durable,
                                std::function<void()> on_committed) {
  Commit commit = {TakeUnsent(), std::move(requests), is_durable, std::move(on_committed)};
  if (commit_after_copy_) {
    RETURN_IF_ERROR(EndCopy());
  }
  if (copy_ == nullptr) return Send(std::move(commit));
  EndRun();
  commit_after_copy_ = std::move(commit);
  return absl::OkStatus();
}

absl::Status Sender::Send(Commit commit) {
  ASSIGN_OR_RETURN(pg::Pipeline* const pipeline, Continue(commit.preamble));
  RETURN_IF_ERROR(pipeline->CommitAfter(commit.requests, commit.is_durable));
  pipelines_.back().on_committed = std::move(commit.on_committed);
  RETURN_IF_ERROR(pipeline->Send());
  return FinishPipelines(kMaxCommitsUnderWay);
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
  return commit ? Send(*std::move(commit)) : absl::OkStatus();
}

absl::Status Sender::Wait() {
  RETURN_IF_ERROR(EndCopy());
  return FinishPipelines(0);
}

// After an error all pipelines are finished. A later transaction cannot begin within the failed
// one, nor move the applied LSN without it.
absl::Status Sender::FinishPipelines(size_t left) {
  if (!pipelines_.empty()) {
    RETURN_IF_ERROR(pipelines_.back().pipeline.Send());
  }
  absl::Status first_error;
  while (pipelines_.size() > (first_error.ok() ? left : 0)) {
    absl::Status status = pipelines_.front().pipeline.Finish();
    const std::function<void()> on_committed = std::move(pipelines_.front().on_committed);
    pipelines_.pop_front();
    if (status.ok() && first_error.ok() && on_committed) on_committed();
    if (!pg::LeavesConnectionUsable(status)) return status;
    first_error.Update(status);
  }
  return FromFailedCheck(first_error);
}

}  // namespace pgbarge::apply
