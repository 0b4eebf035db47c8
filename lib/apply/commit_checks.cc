#include "lib/apply/commit_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/plan_cache.h"
#include "lib/base/collect.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {
namespace {

constexpr size_t kMaxPlansCheckedTogether = 32;

// Runs statement $1, unless the session's last transaction had the ID before this one's, had the
// same $2, and like this one was the only transaction with an ID to have begun or ended lately. The
// snapshot of such a transaction has its own ID as both xmin and xmax.
constexpr const char* kRunUnlessAloneSql = R"(
    SELECT CASE WHEN alone AND current_setting('pgbarge.checked', true) = concat($2::text, id - 1)
                THEN true ELSE pgbarge.run($1) END,
           set_config('pgbarge.checked', CASE WHEN alone THEN concat($2, id) ELSE '' END, false)
    FROM (SELECT pg_current_xact_id()::text::int8 AS id,
                 pg_current_snapshot()::text = format('%1$s:%1$s:', pg_current_xact_id()) AS alone) now)";

// Such code could alter a table within our own transaction.
bool RunsCode(const TablePlan* plan) {
  return plan->runs_as_owner || plan->target.has_replica_triggers;
}

}  // namespace

std::vector<pg::Request> CommitChecks::For(absl::Span<const TablePlan* const> written) {
  if (written.empty()) return {};
  if (plans_.size() + written.size() > kMaxPlansCheckedTogether) Forget();
  if (written.size() > kMaxPlansCheckedTogether || absl::c_any_of(written, RunsCode)) {
    ++version_;
    return PlanCache::ValidityChecks(written);
  }
  for (const TablePlan* plan : written) version_ += plans_.insert(plan).second ? 1 : 0;
  std::vector<pg::Request> checks =
      PlanCache::ValidityChecks(std::vector(plans_.begin(), plans_.end()));
  const std::string name = target_.PreparedName(checks.front());
  if (name.empty()) return checks;
  const auto arguments = Collect(checks.front().parameters,
                                 [](const std::string& text) { return pg::QuoteLiteral(text); });
  return {{.sql = kRunUnlessAloneSql,
           .parameters = {absl::StrCat("EXECUTE ", name, "(", absl::StrJoin(arguments, ", "), ")"),
                          absl::StrCat(version_, " ")},
           .name = "pgbarge_check_unless_alone"}};
}

}  // namespace pgbarge::apply
