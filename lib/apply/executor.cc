#include "lib/apply/executor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/apply/error_messages.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

// Each prepared statement takes memory on the server.
constexpr size_t kMaxPreparedStatements = 10'000;

// A COPY takes round trips, and saves about this much for each row.
constexpr absl::Duration kCopyGainPerRow = absl::Microseconds(5);

// A trigger or rule may put something else, or nothing, in a change's place. The first attempt at
// an update or delete still counts, as only that can tell of a missing row.
bool CountsRows(const Step& step) {
  return step.kind != Step::Kind::kCancelledInsert && step.kind != Step::Kind::kVacatedKey &&
         !(step.plan()->target.has_replica_triggers &&
           (step.resolving || step.kind == Step::Kind::kInsert));
}

}  // namespace

Executor::Outcome Executor::Run(absl::Span<const Step> steps, Purpose purpose) {
  Outcome outcome;
  if (prepared_count_ > kMaxPreparedStatements) outcome.status = Forget();
  if (!outcome.status.ok()) return outcome;
  outcome.status = read_ahead_.Write(
      steps, [&](absl::Span<const Step> part) { return RunPart(part, purpose, outcome); });
  return outcome;
}

absl::Status Executor::RunPart(absl::Span<const Step> steps, Purpose purpose, Outcome& outcome) {
  const auto min_rows = static_cast<size_t>(target_.round_trip() / kCopyGainPerRow);
  const auto by_copy = [&](const Step& step) {
    return step.by_copy && purpose != Purpose::kProbe && step.rows.size() >= min_rows;
  };
  do {
    const bool copies = !steps.empty() && by_copy(steps.front());
    const auto* const end =
        absl::c_find_if(steps, [&](const Step& step) { return by_copy(step) != copies; });
    const absl::Span<const Step> run = steps.first(end - steps.begin());
    steps.remove_prefix(run.size());
    const Step* failed = nullptr;
    absl::Status status = copies ? sender_.Copy(run, /*waits=*/purpose != Purpose::kSend, failed)
                                 : RunStatements(run, purpose, outcome);
    if (failed != nullptr) outcome.failed_change = failed->rows.front()->operation;
    if (!status.ok()) return status;
  } while (!steps.empty());
  return absl::OkStatus();
}

absl::Status Executor::QueueSteps(pg::Pipeline& pipeline, absl::Span<const Step> steps,
                                  Purpose purpose) {
  executions_.clear();
  owner_ = {};
  RETURN_IF_ERROR(QueueSql(pipeline, sender_.TakeUnsent(), nullptr));
  for (const Step& step : steps) {
    RETURN_IF_ERROR(step.kind == Step::Kind::kBarrier ? QueueBarrier(pipeline, step)
                                                      : QueueRows(pipeline, step, purpose));
  }
  return SwitchRights(pipeline, nullptr, nullptr);
}

absl::Status Executor::RunStatements(absl::Span<const Step> steps, Purpose purpose,
                                     Outcome& outcome) {
  if (purpose == Purpose::kSend) {
    return sender_.Send(
        [&](pg::Pipeline& pipeline) { return QueueSteps(pipeline, steps, purpose); });
  }
  RETURN_IF_ERROR(sender_.Wait());
  pg::Pipeline pipeline(target_);
  RETURN_IF_ERROR(QueueSteps(pipeline, steps, purpose));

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

absl::Status Executor::QueueRows(pg::Pipeline& pipeline, const Step& step, Purpose purpose) {
  const bool probing = purpose == Purpose::kProbe;
  std::vector<std::string> storage;
  for (absl::Span<const Row* const> rest = step.rows; !rest.empty();) {
    absl::Span<const Row* const> rows = rest;
    const RowParameters set(Shape::Of(step, rows));
    rest.remove_prefix(rows.size());
    set.Bind(rows, storage, parameters_);
    Execution execution = {.step = &step, .rows = rows, .probes = probing};
    // An insert that raises no error has its rows.
    if (purpose == Purpose::kSend && step.kind != Step::Kind::kInsert) {
      execution.expected_rows = CountsRows(step) ? set.CountSql() : "0";
    }
    Script once;
    RETURN_IF_ERROR(Queue(
        pipeline, *step.plan(), set.shape().is_common() ? scripts_[{set.shape(), purpose}] : once,
        [&] { return probing ? BuildProbe(set) : BuildWrites(set, policy_); },
        [&] { return set.InputSql(); }, set.ParameterTypes(), std::move(execution)));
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

Statement Executor::Finalize(const TablePlan& plan, Statement statement,
                             absl::FunctionRef<std::string()> input) const {
  if (plan.runs_as_owner) {
    statement.sql =
        owner_.Call(std::exchange(statement.with, {}) + statement.sql, statement.columns, input());
    statement.is_query = true;
  }
  // The owner has no rights on pgbarge.conflicts.
  if (statement.result.records) {
    statement.sql = state::RecordConflictsSql(policy_.slot, plan.target.name, statement.sql);
  }
  return statement;
}

absl::Status Executor::Queue(pg::Pipeline& pipeline, const TablePlan& plan, Script& script,
                             absl::FunctionRef<std::vector<Statement>()> statements,
                             absl::FunctionRef<std::string()> input,
                             const std::vector<Oid>& parameter_types, Execution execution) {
  RETURN_IF_ERROR(SwitchRights(pipeline, &plan, execution.step));
  if (script.empty()) {
    for (Statement& statement : statements()) {
      statement = Finalize(plan, std::move(statement), input);
      statement.sql = execution.expected_rows.empty()
                          ? statement.with + statement.sql
                          : FailUnlessCountSql(statement, execution.expected_rows);
      statement.with = {};
      ++prepared_count_;
      Prepared& prepared = script.emplace_back(Prepared{.statement = std::move(statement)});
      if (plan.runs_as_owner) continue;
      prepared.name = target_.NewStatementName();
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
  if (std::exchange(prepared_count_, 0) == 0) return absl::OkStatus();
  RETURN_IF_ERROR(sender_.Wait());
  return target_.DeallocateAll();
}

}  // namespace pgbarge::apply
