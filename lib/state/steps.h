// Table pgbarge.steps: the statements that a copy has yet to run on the target.

#ifndef PGBARGE_LIB_STATE_STEPS_H_
#define PGBARGE_LIB_STATE_STEPS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::state {

// The stages of a copy, in the order in which they run. The numbers are a stored format.
enum class Stage {
  kSchema = 10,
  // The rows are copied between kSchema and kKeys.
  kKeys = 20,
  kIndexes = 30,
  kRest = 40,  // Triggers, policies, grants and so on.
  kVacuum = 50,
  // Between kVacuum and kForeignKeys, apply brings all tables to one LSN.
  kForeignKeys = 60,
  kLast = 70,
  kCutover = 80,  // Triggers and rules that would fire while pgbarge is at work.
  kRestore = 90,  // Puts back what apply has had to set aside. `drop` runs these too.
};

struct Step {
  Stage stage = Stage::kSchema;
  std::string object;  // For messages, as in "index public.orders_day".
  Oid table = 0;       // The source's table that it works on, if any.
  std::string sql;
  bool optional = false;  // It alters what pgbarge did not create, and may fail.
  // `run_as` is set if `sql` runs code of that role, and so must run with its rights. `creates_in`
  // is then the schema in which it creates an object, if it does.
  std::string run_as;
  std::string creates_in;
  int64_t id = 0;
  std::string problem;  // The error, once the step is given up. `sql` is then for the user to run.
};

// Returns the slot's steps, in the order in which to run them. Reads any format of the schema.
absl::StatusOr<std::vector<Step>> ListSteps(pg::Connection& target, const std::string& slot);
absl::Status AddSteps(pg::Connection& target, const std::string& slot,
                      const std::vector<Step>& steps);
// Deletes the steps that the cutover would run for the objects that have one of `names`.
absl::Status DeleteCutoverSteps(pg::Connection& target, const std::string& slot,
                                const std::vector<std::string>& names);

// Returns the statement that deletes a finished step. Run it in the step's own transaction.
std::string FinishStepSql(const Step& step);
// Returns the statement that stores the `sql` of `step`.
std::string RewriteStepSql(const Step& step);

// Returns the statement that records why a step failed, and the `sql` that the user should run.
std::string GiveUpStepSql(const Step& step, absl::string_view problem, absl::string_view sql);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_STEPS_H_
