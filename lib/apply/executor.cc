#include "lib/apply/executor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/apply/error_messages.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::apply {
namespace {

// Each prepared statement takes memory on the server.
constexpr size_t kMaxPreparedStatements = 10'000;

constexpr size_t kNoCopies = SIZE_MAX;  // A minimum of rows that no step reaches.
constexpr absl::Duration kNearRoundTrip = absl::Milliseconds(3);

// A trigger or rule may put something else, or nothing, in a change's place. The first attempt at
// an update or delete still counts, as only that can tell of a missing row.
bool CountsRows(const Step& step) {
  return step.kind != Step::Kind::kCancelledInsert &&
         !(step.plan()->target.has_replica_triggers &&
           (step.resolving || step.kind == Step::Kind::kInsert));
}

}  // namespace

// Returns how many rows a step needs to be written with COPY. Each COPY takes a round trip, so with
// a distant target only a few large ones pay off.
absl::StatusOr<size_t> Executor::MinRowsForCopy(absl::Span<const Step> steps) {
  if (absl::c_none_of(steps, [](const Step& step) { return step.by_copy; })) return 0;
  // A nearby but busy server can answer late, so a slow round trip is measured again.
  for (; round_trip_samples_ < 3 && round_trip_ > kNearRoundTrip; ++round_trip_samples_) {
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(target_.Run(""));
    round_trip_ = std::min(round_trip_, MonotonicNow() - start);
  }
  if (round_trip_ <= kNearRoundTrip) return 0;
  size_t rows = 0;
  for (const Step& step : steps) rows += step.rows.size();
  return std::max<size_t>(rows / 4, 1000);
}

Executor::Outcome Executor::Run(absl::Span<const Step> steps, bool probing) {
  Outcome outcome;
  if (prepared_count_ > kMaxPreparedStatements) outcome.status = Forget();
  if (!outcome.status.ok()) return outcome;
  const absl::StatusOr<size_t> min_rows = probing ? kNoCopies : MinRowsForCopy(steps);
  outcome.status = min_rows.status();
  const auto by_copy = [&](const Step& step) {
    return step.by_copy && step.rows.size() >= *min_rows;
  };
  while (outcome.status.ok() && !(steps.empty() && preamble_.empty())) {
    const bool copies = !steps.empty() && by_copy(steps.front());
    const auto* const end =
        absl::c_find_if(steps, [&](const Step& step) { return by_copy(step) != copies; });
    const absl::Span<const Step> run = steps.first(end - steps.begin());
    outcome.status = copies ? RunCopies(run, outcome) : RunStatements(run, probing, outcome);
    steps.remove_prefix(run.size());
  }
  return outcome;
}

absl::StatusOr<pg::Result> Executor::StartCopies(absl::Span<const TablePlan* const> plans) {
  std::vector<std::string> statements = std::exchange(preamble_, {});
  for (const TablePlan* plan : plans) statements.push_back(StartCopySql(*plan));
  return target_.Execute(absl::StrJoin(statements, ";"));
}

absl::Status Executor::RunCopies(absl::Span<const Step> steps, Outcome& outcome) {
  absl::StatusOr<pg::Result> description = StartCopies(Collect(steps, &Step::plan));
  RETURN_IF_ERROR(description.status());

  absl::Status altered;
  for (const Step& step : steps) {
    altered.Update(CheckColumnTypes(*description, *step.plan()));
    CopyEncoder encoder(target_, *step.plan());
    for (size_t i = 0; altered.ok() && i < step.rows.size(); ++i) {
      RETURN_IF_ERROR(encoder.Add(*step.rows[i]));
    }
    description = encoder.Finish();
    if (description.ok()) continue;
    if (altered.ok()) outcome.failed_change = step.rows.front()->operation;
    return description.status();
  }
  return altered;
}

absl::Status Executor::OpenCopy(const TablePlan& plan) {
  ASSIGN_OR_RETURN(const pg::Result description, StartCopies({&plan}));
  open_copy_ = std::make_unique<CopyEncoder>(target_, plan);
  return CheckColumnTypes(description, plan);
}

absl::Status Executor::CloseCopy() {
  return open_copy_ == nullptr ? absl::OkStatus()
                               : std::exchange(open_copy_, nullptr)->Finish().status();
}

absl::Status Executor::RunStatements(absl::Span<const Step> steps, bool probing, Outcome& outcome) {
  pg::Pipeline pipeline(target_);
  executions_.clear();
  owner_ = {};
  RETURN_IF_ERROR(QueueSql(pipeline, std::exchange(preamble_, {}), nullptr));
  for (const Step& step : steps) {
    RETURN_IF_ERROR(step.kind == Step::Kind::kBarrier ? QueueBarrier(pipeline, step)
                                                      : QueueRows(pipeline, step, probing));
  }
  RETURN_IF_ERROR(SwitchRights(pipeline, nullptr, nullptr));

  size_t counted_changes = 0;
  absl::Status first_failure;
  size_t passed = 0;
  absl::Status status = pipeline.Finish([&](size_t position, const pg::Result& result) {
    if (first_failure.ok())
      first_failure = CheckResult(executions_[position], result, counted_changes, outcome);
    if (first_failure.ok()) ++passed;
  });
  if (passed < executions_.size() && executions_[passed].step != nullptr) {
    outcome.failed_change = executions_[passed].step->rows.front()->operation;
  }
  return first_failure.ok() || IsInterruption(status) ? status : first_failure;
}

absl::Status Executor::CheckResult(const Execution& execution, const pg::Result& result,
                                   size_t& counted_changes, Outcome& outcome) const {
  if (execution.result.records) outcome.conflicts += result.affected_rows();
  if (execution.result.counts_changes) counted_changes += result.affected_rows();
  if (execution.probes) {
    for (const pg::Row row : result.rows()) outcome.found.push_back(execution.rows[row.Int(0)]);
  } else if (execution.result.finds && !result.empty()) {
    return execution.checked_table != nullptr
               ? ExplainDeferredConflict(*execution.checked_table, result.front(),
                                         policy_.on_conflict)
               : NeedsRetry(Retry::kWithConflictHandling,
                            "a row that was inserted and deleted again is in conflict");
  } else if (execution.is_last && execution.checked_table == nullptr &&
             std::exchange(counted_changes, 0) != execution.rows.size() &&
             CountsRows(*execution.step)) {
    return NeedsRetry(Retry::kWithConflictHandling, "a row is missing");
  }
  return absl::OkStatus();
}

absl::Status Executor::QueueRows(pg::Pipeline& pipeline, const Step& step, bool probing) {
  std::vector<std::string> storage;
  for (absl::Span<const Row* const> rest = step.rows; !rest.empty();) {
    absl::Span<const Row* const> rows = rest;
    const RowParameters set(Shape::Of(step, rows));
    rest.remove_prefix(rows.size());
    set.Bind(rows, storage, parameters_);
    Script once;
    RETURN_IF_ERROR(Queue(
        pipeline, *step.plan(), set.shape().is_common() ? scripts_[{set.shape(), probing}] : once,
        [&] { return probing ? BuildProbe(set) : BuildWrites(set, policy_); },
        [&] { return set.InputSql(); }, set.ParameterTypes(),
        {.step = &step, .rows = rows, .probes = probing}));
    // Such a statement can be very large.
    for (const Prepared& prepared : once) {
      if (prepared.name.empty()) continue;
      RETURN_IF_ERROR(QueueSql(pipeline, {"DEALLOCATE " + prepared.name}, &step));
    }
  }
  return absl::OkStatus();
}

absl::Status Executor::QueueBarrier(pg::Pipeline& pipeline, const Step& step) {
  const Operation& operation = *step.rows.front()->operation;
  RETURN_IF_ERROR(SwitchRights(pipeline, nullptr, &step));
  RETURN_IF_ERROR(QueueSql(pipeline, operation.barrier->statements, &step));
  parameters_.Clear();
  parameters_.AddText(operation.commit_lsn.ToString());
  for (const TablePlan* plan : operation.barrier->to_check) {
    RETURN_IF_ERROR(Queue(
        pipeline, *plan, deferred_checks_[{plan, step.resolving}],
        [&] { return BuildDeferredCheck(*plan, step.resolving ? policy_ : Policy()); },
        [] { return std::string("ROW($1)"); }, {kLsn.oid}, {.step = &step, .checked_table = plan}));
  }
  return absl::OkStatus();
}

absl::Status Executor::SwitchRights(pg::Pipeline& pipeline, const TablePlan* plan,
                                    const Step* step) {
  const bool as_owner = plan != nullptr && plan->runs_as_owner;
  // Leaving an owner fires the deferred triggers of the steps before.
  const bool leaves =
      !owner_.role().empty() && !(as_owner && plan->target.owner.role == owner_.role());
  if (leaves) step = executions_.back().step;
  return QueueSql(pipeline, as_owner ? owner_.Enter(plan->target) : owner_.Leave(), step);
}

absl::Status Executor::QueueSql(pg::Pipeline& pipeline, const std::vector<std::string>& statements,
                                const Step* step) {
  for (const std::string& sql : statements) {
    executions_.push_back({.step = step});
    RETURN_IF_ERROR(pipeline.Run(sql));
  }
  return absl::OkStatus();
}

std::string Executor::FinalSql(const TablePlan& plan, const Statement& statement,
                               absl::FunctionRef<std::string()> input) const {
  const auto recorded = [&](const std::string& query) {
    return statement.result.records
               ? state::RecordConflictsSql(policy_.slot, plan.target.name, query)
               : query;
  };
  // The owner has no rights on pgbarge.conflicts.
  return plan.runs_as_owner
             ? recorded(owner_.Call(statement.with + statement.sql, statement.columns, input()))
             : statement.with + recorded(statement.sql);
}

absl::Status Executor::Queue(pg::Pipeline& pipeline, const TablePlan& plan, Script& script,
                             absl::FunctionRef<std::vector<Statement>()> statements,
                             absl::FunctionRef<std::string()> input,
                             const std::vector<Oid>& parameter_types, Execution execution) {
  RETURN_IF_ERROR(SwitchRights(pipeline, &plan, execution.step));
  if (script.empty()) {
    for (Statement& statement : statements()) {
      statement.sql = FinalSql(plan, statement, input);
      statement.with = {};
      ++prepared_count_;
      Prepared& prepared = script.emplace_back(Prepared{.statement = std::move(statement)});
      if (plan.runs_as_owner) continue;
      prepared.name = absl::StrCat("pgbarge_", prepared_count_);
      RETURN_IF_ERROR(pipeline.Prepare(prepared.name, std::exchange(prepared.statement.sql, {}),
                                       parameter_types));
    }
  }
  for (const Prepared& prepared : script) {
    if (prepared.name.empty()) {
      RETURN_IF_ERROR(pipeline.Prepare("", prepared.statement.sql, parameter_types));
    }
    execution.result = prepared.statement.result;
    execution.is_last = &prepared == &script.back();
    executions_.push_back(execution);
    RETURN_IF_ERROR(pipeline.Execute(prepared.name, parameters_));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Executor::DescribeKey(const Operation& operation) {
  if (operation.plan == nullptr || operation.plan->key.empty()) return "";
  const RowParameters key({.plan = operation.plan, .kind = Step::Kind::kDelete});
  const Row row = {.operation = &operation};
  std::vector<std::string> storage;
  key.Bind({&row}, storage, parameters_);
  pg::Pipeline pipeline(target_);
  executions_.clear();
  owner_ = {};
  Script once;
  RETURN_IF_ERROR(Queue(
      pipeline, *operation.plan, once, [&] { return std::vector{BuildKeyText(key)}; },
      [&] { return key.InputSql(); }, key.ParameterTypes(), {}));
  RETURN_IF_ERROR(SwitchRights(pipeline, nullptr, nullptr));
  std::string text;
  RETURN_IF_ERROR(pipeline.Finish([&](size_t position, const pg::Result& result) {
    if (executions_[position].is_last) text = result.front().Text(0);
  }));
  return text;
}

absl::Status Executor::Forget() {
  scripts_.clear();
  deferred_checks_.clear();
  return std::exchange(prepared_count_, 0) == 0 ? absl::OkStatus() : target_.DeallocateAll();
}

}  // namespace pgbarge::apply
