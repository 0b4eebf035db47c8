#include "lib/state/tables.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/quote.h"
#include "lib/state/schema.h"

namespace pgbarge::state {
namespace {

// As they are stored, in the order of Request.
constexpr auto kRequestNames = std::to_array({"", "recopy", "republish", "withdraw"});

// Runs `sql` on the slot as $1, and on `tables` as relation "given".
absl::Status WithTables(pg::Connection& target, const std::string& slot, const Tables& tables,
                        const mapping::TableMapping& mapping, absl::string_view sql) {
  std::vector<std::vector<std::string>> columns(10);
  for (const auto& [oid, table] : tables) {
    auto column = columns.begin();
    for (const std::string& value :
         {absl::StrCat(oid), table.name.schema, table.name.name,
          std::string(table.pending ? "t" : "f"), table.storage, absl::StrCat(table.counts.size),
          absl::StrCat(table.counts.estimated_rows), std::string(table.replaces ? "t" : "f"),
          mapping.TargetTable(table.name).schema, mapping.TargetTable(table.name).name}) {
      (column++)->push_back(value);
    }
  }
  std::vector<std::string> parameters = {slot};
  for (const auto& column : columns) parameters.push_back(pg::ArrayLiteral(column));
  return target
      .Query(absl::StrCat(R"(
          WITH given AS (
              SELECT *, (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                         WHERE nspname = target_schema AND relname = target_name) AS namesake
              FROM ROWS FROM (unnest($2::oid[]), unnest($3::name[]), unnest($4::name[]),
                              unnest($5::bool[]), unnest($6::text[]), unnest($7::int8[]),
                              unnest($8::int8[]), unnest($9::bool[]),
                          unnest($10::name[]), unnest($11::name[]))
                   listed (oid, schema, name, pending, storage, size, rows, replaces, target_schema, target_name)))",
                          sql),
             parameters)
      .status();
}

}  // namespace

double EstimateFraction(const CopyCounts& counts) {
  const bool by_rows = counts.estimated_rows > 0;
  const uint64_t whole = std::max<uint64_t>(by_rows ? counts.estimated_rows : counts.size, 1);
  return std::min(
      0.99, static_cast<double>(by_rows ? counts.rows : counts.bytes) / static_cast<double>(whole));
}

absl::StatusOr<Tables> ListTables(pg::Connection& target, const std::string& slot) {
  Tables tables;
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT table_oid, table_schema, table_name, pending, storage, snapshot_lsn - '0/0',
             cardinality(parts) > 0, size, estimated_rows, copied_rows, copied_bytes,
             target_table::oid, created, target_storage, (newer ->> 'replaces')::bool,
             (newer ->> 'stale')::bool,
             array_position($2::text[], newer ->> 'request') - 1
      FROM pgbarge.tables t, to_jsonb(t) newer WHERE slot = $1)",
                                                         {slot, pg::ArrayLiteral(kRequestNames)}));
  for (const pg::Row row : result.rows()) {
    const auto count = [&](int column) { return static_cast<uint64_t>(row.Int(column)); };
    tables[row.ObjectId(0)] = {.name = {row.Text(1), row.Text(2)},
                               .target_oid = row.ObjectId(11),
                               .created = row.Bool(12),
                               .pending = row.Bool(3),
                               .replaces = row.Bool(14),
                               .stale = row.Bool(15),
                               .storage = row.Text(4),
                               .target_storage = row.Text(13),
                               .snapshot = Lsn(row.Int(5)),
                               .has_parts = row.Bool(6),
                               .counts = {count(7), count(8), count(9), count(10)},
                               .request = static_cast<Request>(row.Int(16))};
  }
  return tables;
}

absl::Status AddTables(pg::Connection& target, const std::string& slot, const Tables& tables,
                       const mapping::TableMapping& mapping) {
  return WithTables(target, slot, tables, mapping, R"(
      INSERT INTO pgbarge.tables (
          slot, table_oid, table_schema, table_name, target_table, created, pending, storage,
          replaces)
      SELECT $1, oid, schema, name, namesake, pending AND namesake IS NULL, pending, storage,
             replaces
      FROM given)");
}

absl::Status SaveTables(pg::Connection& target, const std::string& slot, const Tables& tables) {
  if (tables.empty()) return absl::OkStatus();
  const auto flag = [](bool value) { return std::string(value ? "t" : "f"); };
  std::vector<std::vector<std::string>> columns(11);
  for (const auto& [oid, table] : tables) {
    auto column = columns.begin();
    for (const std::string& value :
         {absl::StrCat(oid), table.name.schema, table.name.name, absl::StrCat(table.target_oid),
          flag(table.created), flag(table.pending), flag(table.replaces), flag(table.stale),
          table.storage, table.target_storage, table.snapshot.ToString()}) {
      (column++)->push_back(value);
    }
  }
  std::vector<std::string> parameters = {slot};
  for (const auto& column : columns) parameters.push_back(pg::ArrayLiteral(column));
  return target
      .Query(R"(
          INSERT INTO pgbarge.tables AS t (
              slot, table_oid, table_schema, table_name, target_table, created, pending, replaces,
              stale, storage, target_storage, snapshot_lsn)
          SELECT $1, unnest($2::oid[]), unnest($3::text[]), unnest($4::text[]),
                 nullif(unnest($5::oid[]), 0), unnest($6::bool[]), unnest($7::bool[]),
                 unnest($8::bool[]), unnest($9::bool[]), unnest($10::text[]), unnest($11::text[]),
                 nullif(unnest($12::pg_lsn[]), '0/0')
          ON CONFLICT (slot, table_oid) DO UPDATE
          SET (table_schema, table_name, target_table, created, pending, replaces, stale, storage,
               target_storage, snapshot_lsn, parts) = (
              excluded.table_schema, excluded.table_name, excluded.target_table, excluded.created,
              excluded.pending,
              -- A copy that was cancelled may have loaded rows without the caller's knowledge.
              excluded.replaces OR excluded.pending AND t.pending AND t.replaces,
              excluded.stale, excluded.storage,
              excluded.target_storage, excluded.snapshot_lsn,
              CASE WHEN excluded.pending AND NOT excluded.replaces THEN t.parts ELSE '{}' END))",
             parameters)
      .status();
}

absl::Status DeleteTables(pg::Connection& target, const std::string& slot,
                          const std::vector<Oid>& tables) {
  return target
      .Query("DELETE FROM pgbarge.tables WHERE slot = $1 AND table_oid = ANY ($2)",
             {slot, pg::ArrayLiteral(tables)})
      .status();
}

absl::Status SetRequest(pg::Connection& target, const std::string& slot,
                        const std::set<Oid>& tables, Request request) {
  return target
      .Query(R"(
      UPDATE pgbarge.tables SET request = nullif($3, '')
      WHERE slot = $1 AND table_oid = ANY ($2) AND ($3 <> 'recopy' OR request IS NULL))",
             {slot, pg::ArrayLiteral(tables), kRequestNames[static_cast<size_t>(request)]})
      .status();
}

std::string HasRequestSql(const std::string& slot) {
  return absl::StrFormat(
      "EXISTS (SELECT FROM pgbarge.tables WHERE slot OPERATOR(pg_catalog.=) %s AND request IS NOT "
      "NULL)",
      pg::QuoteLiteral(slot));
}

std::string OtherFeederSql(const std::string& slot, const std::vector<Oid>& tables) {
  return absl::StrFormat(R"(
      SELECT pg_catalog.min(slot) AS slot FROM pgbarge.replications r
      WHERE slot OPERATOR(pg_catalog.<>) %1$s AND NOT finished AND EXISTS (
          SELECT FROM pgbarge.tables WHERE slot OPERATOR(pg_catalog.=) r.slot
            AND target_table::pg_catalog.oid OPERATOR(pg_catalog.=) ANY (
                SELECT pg_catalog.unnest(%2$s::pg_catalog.oid[])
                UNION SELECT pg_catalog.pg_partition_ancestors(pg_catalog.unnest(%2$s::pg_catalog.oid[])))))",
                         pg::QuoteLiteral(slot), pg::QuoteLiteral(pg::ArrayLiteral(tables)));
}

absl::StatusOr<std::string> FindOtherFeeder(pg::Connection& target, const std::string& slot,
                                            const std::vector<Oid>& tables) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(OtherFeederSql(slot, tables), {}));
  return result.front().Text(0);
}

absl::Status RecordCopyBegun(pg::Connection& target, const std::string& slot, const Tables& tables,
                             const mapping::TableMapping& mapping) {
  return WithTables(target, slot, tables, mapping, R"(
      UPDATE pgbarge.tables
      SET table_schema = schema, table_name = name, target_table = namesake,
          storage = given.storage, size = given.size, estimated_rows = rows
      FROM given WHERE slot = $1 AND table_oid = oid)");
}

absl::Status RecordTargetStorage(pg::Connection& target, const std::string& slot,
                                 const std::vector<Oid>& tables) {
  ASSIGN_OR_RETURN(auto storage, catalog::ReadSignatures(target, tables));
  const auto texts = Collect(tables, [&](Oid oid) { return storage[oid]; });
  return target
      .Query(R"(
          UPDATE pgbarge.tables SET target_storage = given.storage
          FROM ROWS FROM (unnest($2::oid[]), unnest($3::text[])) given (oid, storage)
          WHERE slot = $1 AND target_table = oid)",
             {slot, pg::ArrayLiteral(tables), pg::ArrayLiteral(texts)})
      .status();
}

CopySql::CopySql(const std::string& slot, Oid table)
    : where_(absl::StrFormat(
          " WHERE slot OPERATOR(pg_catalog.=) %s AND table_oid OPERATOR(pg_catalog.=) '%d'",
          pg::QuoteLiteral(slot), table)) {}

std::string CopySql::AddPart(uint64_t rows, uint64_t bytes) const {
  return absl::StrFormat(R"(
      UPDATE pgbarge.tables
      SET parts = parts OPERATOR(pg_catalog.||) pg_catalog.pg_current_xact_id()::pg_catalog.xid,
          copied_rows = copied_rows OPERATOR(pg_catalog.+) %d,
          copied_bytes = copied_bytes OPERATOR(pg_catalog.+) %d %s;)",
                         rows, bytes, where_);
}

std::string CopySql::SelectParts() const { return "SELECT parts FROM pgbarge.tables" + where_; }

std::string CopySql::ForgetParts() const {
  return absl::StrCat("UPDATE pgbarge.tables SET parts = '{}', copied_rows = 0, copied_bytes = 0",
                      where_, ";");
}

std::string CopySql::Loaded() const {
  return absl::StrCat("UPDATE pgbarge.tables SET replaces = true, parts = '{}'", where_, ";");
}

std::string CopySql::Finish(Lsn snapshot) const {
  return absl::StrFormat(
      "UPDATE pgbarge.tables SET pending = false, replaces = false, stale = false, "
      "parts = '{}', snapshot_lsn = '%s' %s;",
      snapshot.ToString(), where_);
}

absl::StatusOr<Baseline> ReadBaseline(pg::Connection& target, const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT unnest(objects), unnest(digests) FROM pgbarge.baselines WHERE slot = $1)",
                                                         {slot}));
  Baseline baseline;
  for (const pg::Row row : result.rows()) baseline[row.Text(0)] = row.Text(1);
  return baseline;
}

absl::Status SaveBaseline(pg::Connection& target, const std::string& slot,
                          const Baseline& baseline) {
  return target
      .Query(R"(
          INSERT INTO pgbarge.baselines (slot, objects, digests) VALUES ($1, $2, $3)
          ON CONFLICT (slot) DO UPDATE SET objects = $2, digests = $3)",
             {slot, pg::ArrayLiteral(Collect(baseline, &Baseline::value_type::first)),
              pg::ArrayLiteral(Collect(baseline, &Baseline::value_type::second))})
      .status();
}

absl::Status ForgetDigest(pg::Connection& target, const std::string& slot,
                          const std::string& object) {
  return target
      .Query(R"(
          UPDATE pgbarge.baselines SET digests[array_position(objects, $2)] = ''
          WHERE slot = $1 AND $2 = ANY (objects))",
             {slot, object})
      .status();
}

}  // namespace pgbarge::state
