#include "lib/state/steps.h"

#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/state/schema.h"

namespace pgbarge::state {

absl::StatusOr<std::vector<Step>> ListSteps(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT stage, object, table_oid, sql, optional, id, problem, newer ->> 'run_as',
             newer ->> 'creates_in'
      FROM pgbarge.steps s, to_jsonb(s) newer WHERE slot = $1 ORDER BY stage, id)",
                                                         {slot}));
  return Collect(result.rows(), [](pg::Row row) {
    return Step{.stage = static_cast<Stage>(row.Int(0)),
                .object = row.Text(1),
                .table = row.ObjectId(2),
                .sql = row.Text(3),
                .optional = row.Bool(4),
                .run_as = row.Text(7),
                .creates_in = row.Text(8),
                .id = row.Int(5),
                .problem = row.Text(6)};
  });
}

absl::Status AddSteps(pg::Connection& target, const std::string& slot,
                      const std::vector<Step>& steps) {
  const auto array = [&](const auto& field) { return pg::ArrayLiteral(Collect(steps, field)); };
  return target
      .Query(R"(
          INSERT INTO pgbarge.steps (slot, stage, object, table_oid, sql, optional, run_as,
                                     creates_in, problem)
          SELECT $1, unnest($2::int[]), unnest($3::text[]), unnest($4::oid[]), unnest($5::text[]),
                 unnest($6::bool[]), unnest($7::text[]), unnest($8::text[]),
                 nullif(unnest($9::text[]), ''))",
             {slot, array([](const Step& step) { return static_cast<int>(step.stage); }),
              array(&Step::object), array(&Step::table), array(&Step::sql),
              array([](const Step& step) { return static_cast<int>(step.optional); }),
              array(&Step::run_as), array(&Step::creates_in), array(&Step::problem)})
      .status();
}

std::string FinishStepSql(const Step& step) {
  return absl::StrFormat("DELETE FROM pgbarge.steps WHERE id OPERATOR(pg_catalog.=) %d;", step.id);
}

std::string GiveUpStepSql(const Step& step, absl::string_view problem, absl::string_view sql) {
  return absl::StrFormat(
      "UPDATE pgbarge.steps SET problem = %s, sql = %s WHERE id OPERATOR(pg_catalog.=) %d;",
      pg::QuoteLiteral(problem), pg::QuoteLiteral(sql), step.id);
}

absl::Status DeleteCutoverSteps(pg::Connection& target, const std::string& slot,
                                const std::vector<std::string>& names) {
  return target
      .Query("DELETE FROM pgbarge.steps WHERE slot = $1 AND stage = $2 AND object = ANY ($3)",
             {slot, absl::StrCat(static_cast<int>(Stage::kCutover)), pg::ArrayLiteral(names)})
      .status();
}

std::string RewriteStepSql(const Step& step) {
  return absl::StrFormat("UPDATE pgbarge.steps SET sql = %s WHERE id OPERATOR(pg_catalog.=) %d;",
                         pg::QuoteLiteral(step.sql), step.id);
}

}  // namespace pgbarge::state
