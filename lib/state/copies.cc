#include "lib/state/copies.h"

#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::state {

absl::StatusOr<Copies> ListCopies(pg::Connection& target, const std::string& slot, Oid catalog,
                                  Oid after, Oid last) {
  Copies copies;
  ASSIGN_OR_RETURN(const pg::Result table, target.Query(R"(
      SELECT FROM pg_tables WHERE schemaname = 'pgbarge' AND tablename = 'copies')",
                                                        {}));
  if (table.empty()) return copies;
  ASSIGN_OR_RETURN(
      const pg::Result result,
      target.Query(R"(
      SELECT object_oid, source_digest, target_digest FROM pgbarge.copies
      WHERE slot = $1 AND catalog = $2 AND object_oid > $3 AND object_oid <= $4)",
                   {slot, absl::StrCat(catalog), absl::StrCat(after), absl::StrCat(last)}));
  for (const pg::Row row : result.rows()) copies[row.ObjectId(0)] = {row.Text(1), row.Text(2)};
  return copies;
}

absl::Status SaveCopies(pg::Connection& target, const std::string& slot, Oid catalog,
                        const Copies& copies, const std::set<Oid>& forgotten) {
  if (copies.empty() && forgotten.empty()) return absl::OkStatus();
  return target
      .Query(R"(
      WITH forgotten AS (
          DELETE FROM pgbarge.copies WHERE slot = $1 AND catalog = $2 AND object_oid = ANY ($6))
      INSERT INTO pgbarge.copies (slot, catalog, object_oid, source_digest, target_digest)
      SELECT $1, $2, unnest($3::oid[]), unnest($4::text[]), unnest($5::text[])
      ON CONFLICT (slot, catalog, object_oid) DO UPDATE
      SET source_digest = excluded.source_digest, target_digest = excluded.target_digest)",
             {slot, absl::StrCat(catalog),
              pg::ArrayLiteral(Collect(copies, &Copies::value_type::first)),
              pg::ArrayLiteral(
                  Collect(copies, [](const auto& entry) { return entry.second.source_digest; })),
              pg::ArrayLiteral(
                  Collect(copies, [](const auto& entry) { return entry.second.target_digest; })),
              pg::ArrayLiteral(forgotten)})
      .status();
}

}  // namespace pgbarge::state
