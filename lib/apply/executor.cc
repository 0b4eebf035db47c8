#include "lib/apply/executor.h"

#include "absl/strings/str_cat.h"
#include "lib/apply/copy.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

// Each mix of unchanged TOAST columns is a statement of its own, and takes memory on the server.
constexpr size_t kMostPreparedStatements = 10'000;

state::Conflict::Row NamesOf(absl::Span<const ColumnPlan> columns) {
  state::Conflict::Row row;
  for (const ColumnPlan& column : columns) row.emplace_back(column.target.name, std::nullopt);
  return row;
}

void FillValues(pg::Row values, state::Conflict::Row& row) {
  int column = 0;
  for (auto& [name, value] : row) {
    if (!values.IsNull(column)) value = values.Text(column);
    ++column;
  }
}

}  // namespace

Executor::Outcome Executor::Execute(const std::vector<Step>& steps) {
  Outcome outcome;
  if (prepared_.size() > kMostPreparedStatements) outcome.status = Forget();
  for (const Step& step : steps) {
    if (!outcome.status.ok()) break;
    outcome.status =
        step.copy ? CopyRows(target_, step.operations) : RunStatements(step.operations, outcome);
  }
  return outcome;
}

absl::Status Executor::RunStatements(absl::Span<const Operation* const> operations,
                                     Outcome& outcome) {
  pg::Pipeline pipeline(target_);
  for (const Operation* operation : operations) RETURN_IF_ERROR(Queue(pipeline, *operation));
  size_t succeeded = 0;
  absl::Status status = pipeline.Finish([&](size_t position, const pg::Result& result) {
    const Operation* operation = operations[position];
    const bool needs_row =
        operation->kind == Operation::Kind::kUpdate || operation->kind == Operation::Kind::kDelete;
    if (needs_row && result.affected_rows() == 0) outcome.missing.push_back(operation);
    ++succeeded;
  });
  if (succeeded < operations.size()) outcome.culprit = operations[succeeded];
  return status;
}

absl::Status Executor::Queue(pg::Pipeline& pipeline, const Operation& operation) {
  if (operation.truncate_sql != nullptr) return pipeline.Run(*operation.truncate_sql);
  const auto [entry, is_new] = prepared_.try_emplace(std::pair(operation.plan, ShapeOf(operation)));
  Prepared& prepared = entry->second;
  if (is_new) {
    prepared = {.name = absl::StrCat("pgbarge_", prepared_.size()),
                .statement = BuildStatement(operation)};
    RETURN_IF_ERROR(pipeline.Prepare(prepared.name, prepared.statement.sql,
                                     prepared.statement.parameter_types));
  }
  return pipeline.Execute(prepared.name, Bind(prepared.statement, operation));
}

pg::Parameters& Executor::Bind(const Statement& statement, const Operation& operation) {
  key_values_.assign(operation.key_row().begin(), operation.key_row().end());
  new_values_.assign(operation.new_row.begin(), operation.new_row.end());
  parameters_.Clear();
  for (const Statement::Parameter& parameter : statement.parameters) {
    const proto::Value& value =
        (parameter.from_key_row ? key_values_ : new_values_)[parameter.position];
    if (value.kind == proto::Value::Kind::kBinary) {
      parameters_.AddBinary(value.bytes);
    } else if (value.kind == proto::Value::Kind::kText) {
      parameters_.AddText(value.bytes);
    } else {
      parameters_.AddNull();
    }
  }
  return parameters_;
}

absl::StatusOr<std::vector<state::Conflict>> Executor::Describe(
    absl::Span<const Operation* const> operations, bool whole_rows) {
  std::vector<state::Conflict> conflicts;
  pg::Pipeline pipeline(target_);
  for (const Operation* operation : operations) {
    const TablePlan& plan = *operation->plan;
    const std::vector<ColumnPlan> lost = whole_rows && operation->kind != Operation::Kind::kDelete
                                             ? SentColumns(*operation)
                                             : std::vector<ColumnPlan>();
    conflicts.push_back({.table = plan.target.name,
                         .commit_lsn = operation->commit_lsn,
                         .key = NamesOf(plan.key),
                         .lost_row = NamesOf(lost)});
    // Two statements, as a result has too few columns for a wide table's key and row together.
    for (const Statement& echo :
         {BuildEcho(plan.key, /*from_key_row=*/true), BuildEcho(lost, /*from_key_row=*/false)}) {
      RETURN_IF_ERROR(pipeline.Prepare("", echo.sql, echo.parameter_types));
      RETURN_IF_ERROR(pipeline.Execute("", Bind(echo, *operation)));
    }
  }
  RETURN_IF_ERROR(pipeline.Finish([&](size_t position, const pg::Result& result) {
    state::Conflict& conflict = conflicts[position / 2];
    FillValues(result.front(), position % 2 == 0 ? conflict.key : conflict.lost_row);
  }));
  return conflicts;
}

absl::Status Executor::Forget() {
  prepared_.clear();
  return target_.Run("DEALLOCATE ALL");
}

}  // namespace pgbarge::apply
