// Table pgbarge.steps: the statements that a copy has yet to run on the target.

#ifndef PGBARGE_LIB_STATE_STEPS_H_
#define PGBARGE_LIB_STATE_STEPS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::state {

// In the order in which they run. The numbers are a stored format.
enum class Stage {
  kSchema = 10,
  // The rows are copied here.
  kKeys = 20,
  kIndexes = 30,
  kRest = 40,  // Triggers, policies, grants and so on.
  kVacuum = 50,
  // Here the stream brings all tables to one position.
  kForeignKeys = 60,
  kLast = 70,
  kCutover = 80,  // Triggers and rules that would fire while pgbarge is at work.
};

struct Step {
  Stage stage = Stage::kSchema;
  std::string object;  // For messages, as in "index public.orders_day".
  Oid table = 0;       // The source's table that it works on, if any.
  std::string sql;
  bool optional = false;  // It alters what pgbarge did not create, and may fail.
  // Set if `sql` runs code of this role, and so must run with its rights; and then the schema in
  // which it creates an object, if it does.
  std::string run_as;
  std::string creates_in;
  int64_t id = 0;
  std::string problem;  // Set once it is given up. `sql` is then for the user to run.
};

// In the order to run them in. Reads any format.
absl::StatusOr<std::vector<Step>> ListSteps(pg::Connection& target, const std::string& slot);
absl::Status AddSteps(pg::Connection& target, const std::string& slot,
                      const std::vector<Step>& steps);
// To run in the step's own transaction.
std::string FinishStepSql(const Step& step);
std::string GiveUpStepSql(const Step& step, absl::string_view problem, absl::string_view sql);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_STEPS_H_
