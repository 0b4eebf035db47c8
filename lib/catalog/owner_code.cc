#include "lib/catalog/owner_code.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

// Defines `types`, which run code when a value is read or converted, and `code`, the expressions of
// the relations in `wanted` that have some. It follows the definition of `wanted`.
//
// Only an expression's parse tree shows the built-in functions that it calls. A conversion to a
// domain, or to a type that may hold one, runs that domain's constraints. OIDs below 16384 are the
// system's.
constexpr const char* kCodeSql = R"(
    expressions (kind, oid, relation, attname, tree) AS (
        SELECT kind, found.oid, wanted.oid, attname, tree FROM wanted, LATERAL (
            SELECT 'planned', indexrelid, NULL::name, concat(indexprs, indpred)
            FROM pg_index WHERE indrelid = wanted.oid
            UNION ALL
            SELECT 'planned', oid, NULL, stxexprs::text FROM pg_statistic_ext
            WHERE stxrelid = wanted.oid
            UNION ALL
            SELECT CASE partrelid WHEN wanted.oid THEN 'key' ELSE 'bound' END, partrelid, NULL,
                   partexprs::text
            FROM pg_partition_ancestors(wanted.oid) JOIN pg_partitioned_table ON partrelid = relid
            UNION ALL
            SELECT 'check', oid, NULL, conbin::text FROM pg_constraint WHERE conrelid = wanted.oid
            UNION ALL
            SELECT CASE attgenerated WHEN '' THEN 'default' ELSE 'generated' END, 0, attname,
                   coalesce((SELECT adbin FROM pg_attrdef
                             WHERE adrelid = attrelid AND adnum = attnum),
                            (SELECT typdefaultbin FROM pg_type WHERE oid = atttypid))::text
            FROM pg_attribute
            WHERE attrelid = wanted.oid AND (atthasdef OR atttypid >= 16384)
            OFFSET 0) found (kind, oid, attname, tree)
        UNION ALL
        SELECT 'domain', contypid, 0, NULL, conbin::text FROM pg_constraint
        WHERE contypid >= 16384),
    code AS (
        SELECT kind, oid, relation, attname FROM expressions WHERE EXISTS (
            SELECT FROM regexp_matches(tree, ':(funcid|opfuncid|resulttype) (\d+)', 'g') call
            WHERE CASE call[1] WHEN 'resulttype' THEN (
                SELECT oid >= 16384 AND typtype <> 'e' AND (typtype <> 'b' OR typelem <> 0)
                FROM pg_type WHERE oid = call[2]::oid)
            ELSE NOT (
                SELECT provolatile = 'i' AND pg_has_role(proowner, session_user, 'USAGE')
                    OR oid < 16384 AND (
                        proname IN ('now', 'clock_timestamp', 'statement_timestamp', 'date_trunc',
                                    'date_part', 'extract', 'to_char', 'random', 'gen_random_uuid')
                        OR oid IN (SELECT oprcode FROM pg_operator WHERE oid < 16384
                                   UNION ALL SELECT castfunc FROM pg_cast WHERE oid < 16384))
                FROM pg_proc WHERE oid = call[2]::oid) END)),
    types (oid) AS (
        SELECT oid FROM code WHERE kind = 'domain'
        UNION
        SELECT type FROM pg_cast c JOIN pg_proc p ON p.oid = castfunc,
                         unnest(ARRAY[castsource, casttarget]) type
        WHERE c.oid >= 16384 AND type >= 16384 AND NOT pg_has_role(proowner, session_user, 'USAGE')
        UNION
        SELECT coalesce((SELECT reltype FROM pg_class c WHERE (c.tableoid, c.oid) = (classid, objid)),
                        objid)
        FROM types JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = types.oid
        WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass)))";

// $1 has the relations.
constexpr const char* kTablesSql = R"(
    SELECT relation, kind, attname FROM code WHERE kind <> 'domain'
    UNION ALL
    SELECT oid, 'type', NULL FROM pg_class WHERE oid = ANY ($1) AND reltype IN (TABLE types)
    UNION ALL
    SELECT c.oid, 'row security', NULL FROM pg_class c JOIN pg_roles r ON r.oid = relowner
    WHERE c.oid = ANY ($1) AND relrowsecurity AND relforcerowsecurity AND NOT rolbypassrls)";

// A default, a constraint or a rule may be part of the statement that creates its relation or
// domain. A partition has catalog 0.
constexpr const char* kDdlSql = R"(,
    typed AS (
        SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_type'::regclass AND refobjid IN (TABLE types)),
    planned AS (SELECT relation FROM code WHERE kind IN ('planned', 'key'))
    TABLE typed
    UNION
    SELECT refclassid, refobjid FROM typed JOIN pg_depend USING (classid, objid)
    WHERE deptype IN ('a', 'i')
      AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass, 'pg_rewrite'::regclass)
    UNION
    SELECT 'pg_class'::regclass, relation FROM code WHERE kind IN ('key', 'generated')
    UNION
    SELECT tableoid, oid FROM pg_constraint
    WHERE oid IN (SELECT oid FROM code WHERE kind = 'check') OR contypid IN (TABLE types)
       OR contype = 'f' AND (conrelid IN (TABLE planned) OR confrelid IN (TABLE planned)
                             OR conrelid IN (SELECT objid FROM typed))
    UNION
    SELECT 0, relation FROM code WHERE kind NOT IN ('default', 'domain')
    UNION
    SELECT 0, objid FROM typed WHERE classid = 'pg_class'::regclass)";

std::string WithCodeSql(absl::string_view wanted, absl::string_view query) {
  return absl::StrCat("WITH RECURSIVE wanted (oid) AS (", wanted, "),", kCodeSql, query);
}

}  // namespace

absl::Status FindOwnerCode(pg::Connection& connection,
                           const std::vector<std::pair<Table*, Oid>>& members) {
  if (members.empty()) return absl::OkStatus();

  absl::flat_hash_map<Oid, std::vector<Table*>> tables;
  for (const auto& [table, member] : members) {
    table->owner.has_code = table->has_replica_triggers;

    tables[member].push_back(table);
  }
  ASSIGN_OR_RETURN(
      const pg::Result result,
      connection.Query(WithCodeSql("SELECT unnest($1::oid[])", kTablesSql),
                       {pg::ArrayLiteral(Collect(members, &std::pair<Table*, Oid>::second))}));
  for (const pg::Row row : result.rows()) {
    const std::string kind = row.Text(1);
    for (Table* table : tables[row.ObjectId(0)]) {
      if (kind == "default") {
        for (Column& column : table->columns) column.default_has_code |= column.name == row.Text(2);
      } else if (kind == "row security") {
        table->owner.is_under_row_security |= row.ObjectId(0) == table->oid;
      } else {
        table->owner.has_code = true;
        table->owner.has_code_in_planning |= kind == "planned" || kind == "key";
      }
    }
  }
  return absl::OkStatus();
}

bool WritingRunsOwnerCode(const Table& table,
                          absl::FunctionRef<bool(const std::string&)> is_given) {
  return table.owner.has_code || absl::c_any_of(table.columns, [&](const Column& column) {
           return column.default_has_code && !is_given(column.name);
         });
}

absl::StatusOr<CodeInDdl> FindCodeInDdl(pg::Connection& connection) {
  constexpr const char* kAllTables =
      "SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f')";
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(WithCodeSql(kAllTables, kDdlSql), {}));
  CodeInDdl code;
  for (const pg::Row row : result.rows()) {
    if (row.ObjectId(0) == 0) {
      code.partitions.insert(row.ObjectId(1));
    } else {
      code.objects.emplace(row.ObjectId(0), row.ObjectId(1));
    }
  }
  return code;
}

}  // namespace pgbarge::catalog
