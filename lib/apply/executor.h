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

// Sends steps to the target, inside the caller's transaction, and keeps their prepared statements.
// Neighbouring steps share a round trip, except that each COPY takes one more.
class Executor {
 public:
  struct Outcome {
    // Aborted if the target's rows are not what a step expected.
    absl::Status status;
    // Of the first step that failed. Null if writing in another way would not help.
    const Operation* culprit = nullptr;
    uint64_t conflicts = 0;         // Recorded.
    std::vector<const Row*> found;  // By a probe.
  };

  Executor(pg::Connection& target, Policy policy) : target_(target), policy_(std::move(policy)) {}

  // Sends `sql` ahead of the next steps, at no round trip of its own.
  void SendFirst(std::string sql) { preamble_.push_back(std::move(sql)); }
  std::vector<std::string> TakeUnsent() { return std::exchange(preamble_, {}); }

  // After a failure of either, roll back and call Forget().
  Outcome Execute(absl::Span<const Step> steps) { return Run(steps, /*probing=*/false); }
  // Changes nothing. Finds the rows that are in conflict with the target as it is now.
  Outcome Probe(absl::Span<const Step> steps) { return Run(steps, /*probing=*/true); }

  // A COPY that stays open for rows still to come. Until it is closed, also after an error, the
  // connection serves nothing else. Only closing tells whether the target has taken the rows.
  absl::Status OpenCopy(const TablePlan& plan);
  CopyEncoder* open_copy() { return open_copy_.get(); }  // Null if there is none.
  absl::Status CloseCopy();

  // As the server writes it, "(a, b)=(1, 2)", or "" if there is no key. Only the server can spell
  // binary values, so this takes a round trip.
  absl::StatusOr<std::string> DescribeKey(const Operation& operation);

  // Drops the prepared statements. Call it also before plans are destroyed.
  absl::Status Forget();

 private:
  struct Prepared {
    // An owner's code could replace a named statement, so one that runs as an owner has no name.
    // Any other is without its SQL, which the server has.
    std::string name;
    Statement statement;
  };
  using Script = std::vector<Prepared>;

  // What one execution in a pipeline is for.
  struct Execution {
    const Step* step = nullptr;
    absl::Span<const Row* const> rows;
    const TablePlan* settled = nullptr;  // In a barrier.
    bool probes = false;
    ResultMeaning result;
    bool is_last = false;  // Of those for `rows`.
  };

  absl::StatusOr<size_t> FewestRowsWorthACopy(absl::Span<const Step> steps);
  Outcome Run(absl::Span<const Step> steps, bool probing);
  absl::StatusOr<pg::Result> StartCopies(absl::Span<const TablePlan* const> plans);
  absl::Status RunCopies(absl::Span<const Step> steps, Outcome& outcome);
  absl::Status RunStatements(absl::Span<const Step> steps, bool probing, Outcome& outcome);
  // `settled_changes` is summed up over the executions for the same rows.
  absl::Status Judge(const Execution& execution, const pg::Result& result, size_t& settled_changes,
                     Outcome& outcome) const;
  // Queues `statements`, which take no parameters. A failure counts against `step`, if it is set.
  absl::Status QueueSql(pg::Pipeline& pipeline, const std::vector<std::string>& statements,
                        const Step* step);
  absl::Status QueueRows(pg::Pipeline& pipeline, const Step& step, bool probing);
  absl::Status QueueBarrier(pg::Pipeline& pipeline, const Step& step);
  // Executes `script` with `parameters_`. If it is empty, prepares it first from `statements`.
  // `input` makes one record of the parameters, for a plan that runs as the table's owner.
  absl::Status Queue(pg::Pipeline& pipeline, const TablePlan& plan, Script& script,
                     absl::FunctionRef<std::vector<Statement>()> statements,
                     absl::FunctionRef<std::string()> input,
                     const std::vector<Oid>& parameter_types, Execution execution);
  // Goes on with the rights that `plan` needs, or with the session's own if it is null.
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
  absl::flat_hash_map<std::pair<const TablePlan*, bool>, Script> settlements_;
  size_t prepared_count_ = 0;

  // Of the pipeline that is being filled.
  std::vector<Execution> executions_;
  catalog::OwnerSwitch owner_;
  pg::Parameters parameters_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_EXECUTOR_H_
