#include "lib/apply/failure.h"

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {
namespace {

std::string Abridge(const std::string& value) {
  size_t length = 200;
  if (value.size() <= length) return value;
  while (length > 0 && (value[length] & 0xC0) == 0x80) --length;  // Not within a UTF-8 character.
  return value.substr(0, length) + "...";
}

// As the server writes it: (a, b)=(1, 2).
std::string KeyText(const state::Conflict::Row& key) {
  std::vector<std::string> names;
  std::vector<std::string> values;
  for (const auto& [name, value] : key) {
    names.push_back(name);
    values.push_back(Abridge(value.value_or("null")));
  }
  return absl::StrFormat("(%s)=(%s)", absl::StrJoin(names, ", "), absl::StrJoin(values, ", "));
}

}  // namespace

absl::Status ExplainFailure(const Operation& operation, const state::Conflict::Row& key,
                            const absl::Status& error) {
  constexpr absl::string_view kRemedy = "Remove the cause on the target, then run again.";
  if (operation.plan == nullptr) {
    return WithHint(Annotate(error, absl::StrCat("cannot apply ", *operation.truncate_sql)),
                    kRemedy);
  }
  const std::string table = operation.plan->target.name.ToString();
  const std::string row = absl::StrCat("table ", table, key.empty() ? "" : ", key " + KeyText(key));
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
