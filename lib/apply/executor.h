// Runs the steps of a merged buffer (plan/merge.h) on the target, as prepared statements and COPY.
#ifndef PGBARGE_LIB_APPLY_EXECUTOR_H_
#define PGBARGE_LIB_APPLY_EXECUTOR_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/copy_encoder.h"
#include "lib/apply/plan/merge.h"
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

  Executor(pg::Connection& target, Policy policy) : target_(target), policy_(std::move(policy)) {}

  // Sends `sql` ahead of the next steps, at no round trip of its own.
  void SendFirst(std::string sql) { preamble_.push_back(std::move(sql)); }
  std::vector<std::string> TakeUnsent() { return std::exchange(preamble_, {}); }

  // Writes `steps`. After a failure of Execute() or Probe(), roll back and call Forget().
  Outcome Execute(absl::Span<const Step> steps) { return Run(steps, /*probing=*/false); }
  // Finds the rows of `steps` that conflict with the target's current rows. Changes nothing.
  Outcome Probe(absl::Span<const Step> steps) { return Run(steps, /*probing=*/true); }

  // Starts a COPY that stays open for rows still to come. The connection can do nothing else until
  // CloseCopy(), which is needed after an error too. Only CloseCopy() tells whether the target has
  // accepted the rows.
  absl::Status OpenCopy(const TablePlan& plan);
  CopyEncoder* open_copy() { return open_copy_.get(); }  // Null if there is none.
  absl::Status CloseCopy();

  // Returns the key of `operation` in the server's notation, "(a, b)=(1, 2)", or "" if the table
  // has none. Takes a round trip, because only the server can print binary values.
  absl::StatusOr<std::string> DescribeKey(const Operation& operation);

  // Deallocates the prepared statements. They point to table plans, so call it before those are
  // destroyed.
  absl::Status Forget();

 private:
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
    ResultMeaning result;
    bool is_last = false;  // The last statement for `rows`.
  };

  absl::StatusOr<size_t> MinRowsForCopy(absl::Span<const Step> steps);
  Outcome Run(absl::Span<const Step> steps, bool probing);
  absl::StatusOr<pg::Result> StartCopies(absl::Span<const TablePlan* const> plans);
  absl::Status RunCopies(absl::Span<const Step> steps, Outcome& outcome);
  absl::Status RunStatements(absl::Span<const Step> steps, bool probing, Outcome& outcome);
  // Checks one statement's result, and adds to `outcome`. `counted_changes` accumulates over the
  // statements for the same rows.
  absl::Status CheckResult(const Execution& execution, const pg::Result& result,
                           size_t& counted_changes, Outcome& outcome) const;
  // Queues `statements`, which take no parameters. A failure counts against `step`, if it is set.
  absl::Status QueueSql(pg::Pipeline& pipeline, const std::vector<std::string>& statements,
                        const Step* step);
  absl::Status QueueRows(pg::Pipeline& pipeline, const Step& step, bool probing);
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
  std::string FinalSql(const TablePlan& plan, const Statement& statement,
                       absl::FunctionRef<std::string()> input) const;

  pg::Connection& target_;
  Policy policy_;
  std::vector<std::string> preamble_;
  std::unique_ptr<CopyEncoder> open_copy_;
  absl::Duration round_trip_ = absl::InfiniteDuration();
  int round_trip_samples_ = 0;

  absl::flat_hash_map<std::pair<Shape, bool>, Script> scripts_;  // True for a probe.
  absl::flat_hash_map<std::pair<const TablePlan*, bool>, Script> deferred_checks_;
  size_t prepared_count_ = 0;

  // The state of the pipeline that is being filled.
  std::vector<Execution> executions_;
  catalog::OwnerSwitch owner_;
  pg::Parameters parameters_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_EXECUTOR_H_
