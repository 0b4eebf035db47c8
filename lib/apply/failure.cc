#include "lib/apply/failure.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {

absl::Status ExplainFailure(const Operation& operation, const std::string& key,
                            const absl::Status& error) {
  constexpr absl::string_view kRemedy = "Remove the cause on the target, then run again.";
  if (operation.plan == nullptr) {
    return WithHint(Annotate(error, absl::StrCat("the target rejects ", *operation.sql)), kRemedy);
  }
  const std::string table = operation.plan->target.name.ToString();
  const std::string row = absl::StrCat("table ", table, key.empty() ? "" : ", key " + key);
  const std::string state = pg::SqlState(error);
  const bool is_insert = operation.kind == Operation::Kind::kInsert;
  if (state == pg::sqlstate::kUniqueViolation || state == pg::sqlstate::kExclusionViolation) {
    const std::string conflict =
        absl::StrFormat("conflict %s on %s", is_insert ? "insert_exists" : "update_exists", row);
    return WithHint(WithCode(Annotate(error, conflict), absl::StatusCode::kAlreadyExists),
                    "Delete or change the target's row, then run again.");
  }
  if (operation.plan->binary && state == pg::sqlstate::kInvalidBinaryRepresentation) {
    return NeedsText(absl::StrCat("the target cannot read a binary value of table ", table));
  }
  const char* verb =
      is_insert ? "INSERT" : (operation.kind == Operation::Kind::kUpdate ? "UPDATE" : "DELETE");
  return WithHint(Annotate(error, absl::StrFormat("cannot apply %s to %s", verb, row)), kRemedy);
}

}  // namespace pgbarge::apply
