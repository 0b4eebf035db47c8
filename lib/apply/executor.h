#ifndef PGBARGE_LIB_APPLY_EXECUTOR_H_
#define PGBARGE_LIB_APPLY_EXECUTOR_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/apply/schedule.h"
#include "lib/apply/statement.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

// Sends steps to the target, inside the caller's transaction, and keeps their prepared statements.
class Executor {
 public:
  struct Outcome {
    absl::Status status;
    const Operation* culprit = nullptr;     // The statement that failed. Unknown for a COPY.
    std::vector<const Operation*> missing;  // Updates and deletes that found no row.
  };

  explicit Executor(pg::Connection& target) : target_(target) {}

  // After a failure, roll back and call Forget().
  Outcome Execute(const std::vector<Step>& steps);

  // Adds a row to pgbarge.conflicts for each, in one round trip.
  absl::Status RecordMissing(const std::string& slot, absl::Span<const Operation* const> missing);

  // As the server writes it, "(a, b)=(1, 2)", or "" if there is no key. Only the server can spell
  // binary values, so this takes a round trip.
  absl::StatusOr<std::string> DescribeKey(const Operation& operation);

  // Drops the prepared statements. Call it also before plans are destroyed.
  absl::Status Forget();

 private:
  struct Prepared {
    std::string name;
    Statement statement;
  };

  absl::Status RunStatements(absl::Span<const Operation* const> operations, Outcome& outcome);
  // Prepares what `build` returns, unless that was done for this plan and shape.
  absl::StatusOr<const Prepared*> Prepare(pg::Pipeline& pipeline, const TablePlan* plan,
                                          std::string shape, absl::FunctionRef<Statement()> build);
  absl::Status Queue(pg::Pipeline& pipeline, const Operation& operation);
  pg::Parameters& Bind(const Statement& statement, const Operation& operation);

  pg::Connection& target_;
  absl::flat_hash_map<std::pair<const TablePlan*, std::string>, Prepared> prepared_;

  // Scratch, reused from row to row.
  std::vector<proto::Value> key_values_;
  std::vector<proto::Value> new_values_;
  pg::Parameters parameters_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_EXECUTOR_H_
