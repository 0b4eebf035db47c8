// Runs the steps of a merged buffer (plan/merge.h) on the target, as prepared statements and COPY.
#ifndef PGBARGE_LIB_APPLY_EXECUTOR_H_
#define PGBARGE_LIB_APPLY_EXECUTOR_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/plan/merge.h"
#include "lib/apply/read_ahead.h"
#include "lib/apply/sql/dml.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

// Sends steps to the target, inside the caller's transaction, and caches their prepared statements.
// Consecutive steps are pipelined in one round trip, but each COPY takes another.
class Executor {
 public:
  struct Outcome {
    // Retry::kWithConflictHandling if the target's rows are not what a step assumed.
    absl::Status status;
    // The first operation of the step that failed. Null if writing in another way would not help.
    const Operation* failed_change = nullptr;
    uint64_t conflicts = 0;         // Added to pgbarge.conflicts.
    std::vector<const Row*> found;  // The rows that Probe() found in conflict.
  };

  Executor(pg::Connection& target, Sender& sender, ReadAhead& read_ahead, Policy policy)
      : target_(target), sender_(sender), read_ahead_(read_ahead), policy_(std::move(policy)) {}

  // Writes `steps`, and waits for the outcome. After a failure of any of these three functions,
  // roll back and call Forget().
  Outcome Execute(absl::Span<const Step> steps) { return Run(steps, Purpose::kExecute); }
  // Finds the rows of `steps` that conflict with the target's current rows. Changes nothing.
  Outcome Probe(absl::Span<const Step> steps) { return Run(steps, Purpose::kProbe); }
  // Writes `steps` through the Sender, so the outcome may come later. The target itself checks that
  // no row is missing. No step may resolve conflicts, or update or delete in a table with rules.
  absl::Status Send(absl::Span<const Step> steps) { return Run(steps, Purpose::kSend).status; }

  // Returns the key of `operation` in the server's notation, "(a, b)=(1, 2)", or "" if the table
  // has none. Takes a round trip, because only the server can print binary values.
  absl::StatusOr<std::string> DescribeKey(const Operation& operation);

  // Deallocates the prepared statements. They point to table plans, so call it before those are
  // destroyed.
  absl::Status Forget();

 private:
  enum class Purpose : char { kExecute, kProbe, kSend };

  struct Prepared {
    // Empty for a statement that runs as the table's owner, whose code could replace a named one.
    // Once a named statement is prepared, its SQL is cleared to save memory.
    std::string name;
    Statement statement;
  };
  using Script = std::vector<Prepared>;

  // What one statement in the pipeline belongs to, and how to read its result.
  struct Execution {
    const Step* step = nullptr;
    absl::Span<const Row* const> rows;
    const TablePlan* checked_table = nullptr;  // Set for a check of deferrable constraints.
    bool probes = false;
    std::string expected_rows;  // If set, the SQL for the count that the target is to check.
    ResultMeaning result;
    bool is_last = false;  // The last statement for `rows`.
  };

  Outcome Run(absl::Span<const Step> steps, Purpose purpose);
  absl::Status RunPart(absl::Span<const Step> steps, Purpose purpose, Outcome& outcome);
  absl::Status RunStatements(absl::Span<const Step> steps, Purpose purpose, Outcome& outcome);
  absl::Status QueueSteps(pg::Pipeline& pipeline, absl::Span<const Step> steps, Purpose purpose);
  // Checks one statement's result, and adds to `outcome`. `counted_changes` accumulates over the
  // statements for the same rows.
  absl::Status CheckResult(const Execution& execution, const pg::Result& result,
                           size_t& counted_changes, Outcome& outcome) const;
  // Queues `statements`, which take no parameters. A failure counts against `step`, if it is set.
  absl::Status QueueSql(pg::Pipeline& pipeline, const std::vector<std::string>& statements,
                        const Step* step);
  absl::Status QueueRows(pg::Pipeline& pipeline, const Step& step, Purpose purpose);
  absl::Status QueueBarrier(pg::Pipeline& pipeline, const Step& step);
  // Queues `script` with `parameters_`. An empty `script` is first built from `statements` and
  // prepared. For a plan that runs as the table's owner, `input` gives the SQL that packs the
  // parameters into one record.
  absl::Status Queue(pg::Pipeline& pipeline, const TablePlan& plan, Script& script,
                     absl::FunctionRef<std::vector<Statement>()> statements,
                     absl::FunctionRef<std::string()> input,
                     const std::vector<Oid>& parameter_types, Execution execution);
  // Queues the switch to the role that `plan` must be written as, or to the session's own role if
  // `plan` is null.
  absl::Status SwitchRights(pg::Pipeline& pipeline, const TablePlan* plan, const Step* step);
  // Returns `statement` as it is sent: with the owner's rights, and recording its conflicts.
  Statement Finalize(const TablePlan& plan, Statement statement,
                     absl::FunctionRef<std::string()> input) const;

  pg::Connection& target_;
  Sender& sender_;
  ReadAhead& read_ahead_;
  Policy policy_;

  absl::flat_hash_map<std::pair<Shape, Purpose>, Script> scripts_;
  absl::flat_hash_map<std::pair<const TablePlan*, bool>, Script> deferred_checks_;
  size_t prepared_count_ = 0;

  // The state of the pipeline that is being filled.
  std::vector<Execution> executions_;
  catalog::OwnerSwitch owner_;
  pg::Parameters parameters_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_EXECUTOR_H_
