#include "lib/state/objects.h"

#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/state/steps.h"

namespace pgbarge::state {
namespace {

constexpr const char* kSelectObjectsSql =
    "SELECT catalog, object_oid, sub, name, description, is_owed FROM pgbarge.objects ";

std::vector<std::string> AddressParameters(const std::string& slot,
                                           const std::vector<ObjectAddress>& addresses) {
  return {slot, pg::ArrayLiteral(Collect(addresses, &ObjectAddress::catalog)),
          pg::ArrayLiteral(Collect(addresses, &ObjectAddress::oid)),
          pg::ArrayLiteral(Collect(addresses, &ObjectAddress::sub))};
}

std::vector<StoredObject> ParseObjects(const pg::Result& result) {
  return Collect(result.rows(), [](pg::Row row) {
    return StoredObject{{row.ObjectId(0), row.ObjectId(1), static_cast<int>(row.Int(2))},
                        row.Text(3),
                        row.Text(4),
                        row.Bool(5)};
  });
}

}  // namespace

// OFFSET 0 makes each a lookup by one index. The table may have grown since it was analyzed.
absl::StatusOr<std::vector<StoredObject>> FindObjects(pg::Connection& target,
                                                      const std::string& slot,
                                                      const std::vector<ObjectAddress>& addresses,
                                                      const std::vector<std::string>& names) {
  std::vector<std::string> parameters = AddressParameters(slot, addresses);
  parameters.push_back(pg::ArrayLiteral(names));
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(absl::StrCat(R"(
      SELECT o.* FROM ROWS FROM (unnest($2::oid[]), unnest($3::oid[]), unnest($4::int[])) a (c, o, s),
      LATERAL ()",
                                                                      kSelectObjectsSql, R"(
               WHERE (slot, catalog, object_oid, sub) = ($1, a.c, a.o, a.s) OFFSET 0) o
      UNION SELECT catalog, object_oid, sub, name, description, is_owed FROM unnest($5::text[]) wanted,
      LATERAL (SELECT * FROM pgbarge.objects WHERE name = wanted OFFSET 0) o WHERE slot = $1)"),
                                                         parameters));
  return ParseObjects(result);
}

absl::StatusOr<std::vector<StoredObject>> ListOwedObjects(pg::Connection& target,
                                                          const std::string& slot) {
  ASSIGN_OR_RETURN(
      const pg::Result result,
      target.Query(absl::StrCat(kSelectObjectsSql, "WHERE slot = $1 AND is_owed"), {slot}));
  return ParseObjects(result);
}

absl::Status SaveObjects(pg::Connection& target, const std::string& slot,
                         const std::vector<StoredObject>& objects) {
  if (objects.empty()) return absl::OkStatus();
  std::vector<std::string> parameters =
      AddressParameters(slot, Collect(objects, &StoredObject::address));
  parameters.push_back(pg::ArrayLiteral(Collect(objects, &StoredObject::name)));
  parameters.push_back(pg::ArrayLiteral(Collect(objects, &StoredObject::description)));
  parameters.push_back(pg::ArrayLiteral(Collect(objects, &StoredObject::is_owed)));
  return target
      .Query(R"(
          INSERT INTO pgbarge.objects (slot, catalog, object_oid, sub, name, description, is_owed)
          SELECT $1, unnest($2::oid[]), unnest($3::oid[]), unnest($4::int[]), unnest($5::text[]),
                 unnest($6::text[]), unnest($7::bool[])
          ON CONFLICT (slot, catalog, object_oid, sub) DO UPDATE
          SET name = excluded.name, description = excluded.description, is_owed = excluded.is_owed)",
             parameters)
      .status();
}

absl::Status DeleteObjects(pg::Connection& target, const std::string& slot,
                           const std::vector<ObjectAddress>& addresses) {
  if (addresses.empty()) return absl::OkStatus();
  return target
      .Query(R"(
          DELETE FROM pgbarge.objects WHERE ctid = ANY (ARRAY(
              SELECT place
              FROM ROWS FROM (unnest($2::oid[]), unnest($3::oid[]), unnest($4::int[])) a (c, o, s),
              LATERAL (SELECT ctid FROM pgbarge.objects
                       WHERE (slot, catalog, object_oid) = ($1, c, o) AND s IN (0, sub) OFFSET 0)
                  found (place))))",
             AddressParameters(slot, addresses))
      .status();
}

absl::Status DeleteAllObjects(pg::Connection& target, const std::string& slot) {
  return target.Query("DELETE FROM pgbarge.objects WHERE slot = $1", {slot}).status();
}

absl::Status LeaveOutTables(pg::Connection& target, const std::string& slot,
                            const std::set<Oid>& tables) {
  return target
      .Query(R"(
      UPDATE pgbarge.objects SET description = (description::jsonb || '{"is_left_out": true}')::text, is_owed = false
      WHERE slot = $1 AND (catalog = 1259 AND object_oid = ANY ($2) OR (description::jsonb ->> 'table')::oid = ANY ($2)))",
             {slot, pg::ArrayLiteral(tables)})
      .status();
}

absl::StatusOr<bool> IsNeededByOthers(pg::Connection& target, const std::string& slot,
                                      const std::string& name, Oid table) {
  ASSIGN_OR_RETURN(const pg::Result others, target.Query(R"(
      SELECT FROM pgbarge.replications r WHERE slot <> $1 AND CASE WHEN capture_table IS NULL
          THEN EXISTS (SELECT FROM pgbarge.tables WHERE slot = r.slot AND target_table = $3::oid)
          ELSE EXISTS (SELECT FROM pgbarge.objects WHERE slot = r.slot AND name = $2 AND NOT description::jsonb ? 'is_left_out') END)",
                                                         {slot, name, absl::StrCat(table)}));
  return !others.empty();
}

absl::Status OweForeignKeySteps(pg::Connection& target, const std::string& slot) {
  return target
      .Query(R"(
          WITH planned AS (
              DELETE FROM pgbarge.steps WHERE slot = $1 AND stage = $2 AND problem IS NULL
              RETURNING object)
          UPDATE pgbarge.objects SET is_owed = true
          WHERE name = ANY (ARRAY(TABLE planned)) AND slot = $1)",
             {slot, absl::StrCat(static_cast<int>(Stage::kForeignKeys))})
      .status();
}

absl::StatusOr<bool> HasStepsOrOwedObjects(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   target.Query(R"(
      SELECT FROM pgbarge.steps WHERE slot = $1 AND stage < $2 AND problem IS NULL
      UNION ALL SELECT FROM pgbarge.objects WHERE slot = $1 AND is_owed LIMIT 1)",
                                {slot, absl::StrCat(static_cast<int>(Stage::kCutover))}));
  return !result.empty();
}

}  // namespace pgbarge::state
