#include "lib/apply/executor.h"

#include "absl/strings/str_cat.h"
#include "lib/apply/copy.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

// Each mix of unchanged TOAST columns is a statement of its own, and takes memory on the server.
constexpr size_t kMostPreparedStatements = 10'000;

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
    if (operation->needs_old_row() && result.affected_rows() == 0) {
      outcome.missing.push_back(operation);
    }
    ++succeeded;
  });
  if (succeeded < operations.size()) outcome.culprit = operations[succeeded];
  return status;
}

absl::StatusOr<const Executor::Prepared*> Executor::Prepare(pg::Pipeline& pipeline,
                                                            const TablePlan* plan,
                                                            std::string shape,
                                                            absl::FunctionRef<Statement()> build) {
  const auto [entry, is_new] = prepared_.try_emplace(std::pair(plan, std::move(shape)));
  Prepared& prepared = entry->second;
  if (is_new) {
    prepared = {.name = absl::StrCat("pgbarge_", prepared_.size()), .statement = build()};
    RETURN_IF_ERROR(pipeline.Prepare(prepared.name, prepared.statement.sql,
                                     prepared.statement.parameter_types));
  }
  return &prepared;
}

absl::Status Executor::Queue(pg::Pipeline& pipeline, const Operation& operation) {
  if (operation.sql != nullptr) return pipeline.Run(*operation.sql);
  ASSIGN_OR_RETURN(const Prepared* prepared, Prepare(pipeline, operation.plan, ShapeOf(operation),
                                                     [&] { return BuildStatement(operation); }));
  return pipeline.Execute(prepared->name, Bind(prepared->statement, operation));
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

absl::Status Executor::RecordMissing(const std::string& slot,
                                     absl::Span<const Operation* const> missing) {
  pg::Pipeline pipeline(target_);
  for (const Operation* operation : missing) {
    ASSIGN_OR_RETURN(const Prepared* prepared,
                     Prepare(pipeline, operation->plan, "missing " + ShapeOf(*operation),
                             [&] { return BuildMissingRecord(slot, *operation); }));
    pg::Parameters& parameters = Bind(prepared->statement, *operation);
    parameters.AddText(operation->commit_lsn.ToString());
    RETURN_IF_ERROR(pipeline.Execute(prepared->name, parameters));
  }
  return pipeline.Finish();
}

absl::StatusOr<std::string> Executor::DescribeKey(const Operation& operation) {
  if (operation.plan == nullptr || operation.plan->key.empty()) return "";
  const Statement statement = BuildKeyText(*operation.plan);
  pg::Pipeline pipeline(target_);
  RETURN_IF_ERROR(pipeline.Prepare("", statement.sql, statement.parameter_types));
  RETURN_IF_ERROR(pipeline.Execute("", Bind(statement, operation)));
  std::string text;
  RETURN_IF_ERROR(pipeline.Finish(
      [&](size_t /*position*/, const pg::Result& row) { text = row.front().Text(0); }));
  return text;
}

absl::Status Executor::Forget() {
  prepared_.clear();
  return target_.Run("DEALLOCATE ALL");
}

}  // namespace pgbarge::apply
