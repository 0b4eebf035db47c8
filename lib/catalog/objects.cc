#include "lib/catalog/objects.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"

namespace pgbarge::catalog {
namespace {

// A system catalog, with SQL expressions on its rows.
struct Source {
  const char* catalog = nullptr;
  const char* definition = "''";
  const char* table = "0";
  const char* privileges = "NULL";
  const char* condition = "true";
  const char* owner = "NULL";
};

const std::vector<Source>& Sources() {
  static const std::vector<Source> sources = {
      {"pg_class", R"(CASE
           WHEN relkind IN ('v', 'm') THEN concat(reloptions, pg_get_viewdef(oid))
           WHEN relkind IN ('i', 'I') THEN pg_get_indexdef(oid)
           WHEN relkind = 'S' THEN (SELECT (seqincrement, seqmin, seqmax, seqcycle)::text
                                    FROM pg_sequence WHERE seqrelid = o.oid)
           WHEN relkind = 'f' THEN (SELECT ftoptions::text
                                    FROM pg_foreign_table WHERE ftrelid = o.oid)
           ELSE (relrowsecurity, relforcerowsecurity, pg_get_expr(relpartbound, oid), ARRAY(
               SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = o.oid
               ORDER BY inhseqno))::text END)",
       R"(CASE WHEN relkind IN ('i', 'I')
                   THEN (SELECT indrelid FROM pg_index WHERE indexrelid = o.oid)
               WHEN relkind = 'S' THEN (
                   SELECT min(refobjid) FROM pg_depend
                   WHERE classid = o.tableoid AND objid = o.oid AND refclassid = o.tableoid)
               ELSE oid END)",
       "nullif(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::\"char\", "
       "relowner))",
       "relpersistence <> 't' AND relnamespace <> 'pg_toast'::regnamespace",
       "CASE WHEN relkind NOT IN ('i', 'I') THEN relowner END"},
      {"pg_constraint", "pg_get_constraintdef(oid)", "conrelid", "NULL",
       "contype NOT IN ('n', 't') AND (contype <> 'f' OR conparentid = 0)"},
      {"pg_trigger", "(pg_get_triggerdef(oid), tgenabled)", "tgrelid", "NULL",
       "tgparentid = 0 AND tgfoid::regproc::text !~ '^pgbarge_fence\\.'"},
      {"pg_rewrite", "(pg_get_ruledef(oid), ev_enabled)", "ev_class"},
      {"pg_policy", R"((polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, polrelid),
                        pg_get_expr(polwithcheck, polrelid)))",
       "polrelid"},
      {"pg_statistic_ext", "pg_get_statisticsobjdef(oid)", "stxrelid"},
      {"pg_proc", "CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END", "0",
       "nullif(proacl, acldefault('f', proowner))", "true", "proowner"},
      {"pg_type", R"((typnotnull, pg_get_expr(typdefaultbin, 0),
           ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = o.oid ORDER BY enumsortorder),
           ARRAY(SELECT (attname, format_type(atttypid, atttypmod))::text FROM pg_attribute
                 WHERE attrelid = typrelid AND NOT attisdropped ORDER BY attnum)))",
       "0", "typacl", "true", "typowner"},
      {"pg_namespace", "''", "0", "nspacl",
       "nspname !~ '^pg_' AND nspname !~ '^pgbarge(_fence|_capture)?$'", "nspowner"},
      {"pg_default_acl", "''", "0", "defaclacl"},
      {"pg_am"},
      {"pg_cast"},
      {"pg_collation"},
      {"pg_conversion"},
      {"pg_event_trigger", "(evtevent, evtenabled, evtfoid::regproc, evttags)", "0", "NULL",
       "evtfoid::regproc::text !~ '^pgbarge_capture[.]'"},
      {"pg_extension", "extversion"},
      {"pg_foreign_data_wrapper", "fdwoptions", "0", "fdwacl"},
      {"pg_foreign_server", "srvoptions", "0", "srvacl"},
      {"pg_language"},
      {"pg_opclass"},
      {"pg_operator"},
      {"pg_opfamily"},
      {"pg_transform"},
      {"pg_ts_config", R"(ARRAY(SELECT (maptokentype, mapdict::regdictionary)::text
           FROM pg_ts_config_map WHERE mapcfg = o.oid ORDER BY maptokentype, mapseqno))"},
      {"pg_ts_dict", "dictinitoption"},
      {"pg_ts_parser"},
      {"pg_ts_template"}};
  return sources;
}

// OIDs below 16384 are the system's. A partitioned table depends internally on its own key columns.
constexpr const char* kSourceSql = R"(
    SELECT tableoid, oid, (%s)::text, (%s)::oid, (%s)::aclitem[], (%s)::oid FROM %s o
    WHERE oid >= 16384 AND %s AND (tableoid, oid) NOT IN (TABLE dependent))";

// It waits with locks in hand, and so gives up before a deadlock can end a user's transaction.
// MAINTAIN is a privilege only from PostgreSQL 17. Versions differ in where they qualify a view's
// columns, and each has its own versions of the extensions.
constexpr const char* kObjectsSql = R"(
    SET LOCAL search_path = ''; SET LOCAL TimeZone = 'UTC'; SET LOCAL lock_timeout = '500ms';
    SET LOCAL lc_monetary = 'C';
    WITH dependent AS (
        SELECT classid, objid FROM pg_depend
        WHERE objid >= 16384 AND deptype IN ('e', 'i') AND objsubid = 0),
    objects AS (
        SELECT * FROM (%s) o (catalog, oid, definition, relation, privileges, owner),
                      pg_identify_object(catalog, oid, 0)
        WHERE identity IS NOT NULL
          AND coalesce(schema, '') !~ '^(pgbarge(_fence|_capture)?$|pg_temp|pg_toast)'
          AND coalesce(relation, 0) NOT IN (
              SELECT oid FROM pg_class
              WHERE relpersistence = 't' 
                 OR relnamespace IN (to_regnamespace('pgbarge'), to_regnamespace('pgbarge_capture'))
              UNION ALL SELECT objid FROM pg_depend
              WHERE classid = 'pg_class'::regclass AND deptype = 'e')),
    columns AS (
        SELECT format('%%s.%%I', identity, attname) AS identity, attrelid, attnum, atttypid,
               atttypmod, attnotnull, attidentity, attgenerated, attacl,
               (SELECT objid FROM pg_depend
                WHERE attidentity <> '' AND refclassid = 'pg_class'::regclass AND deptype = 'i'
                  AND classid = refclassid AND refobjid = attrelid AND refobjsubid = attnum
                LIMIT 1) AS sequence
        FROM objects JOIN pg_attribute ON attrelid = oid
        WHERE type = 'table' AND attnum > 0 AND NOT attisdropped)
    SELECT catalog, oid, type, identity, relation,
           left(encode(sha256(textsend(coalesce(definition, ''))), 'hex'), 16),
           CASE WHEN type = 'extension' THEN '' WHEN type LIKE '%%view' THEN encode(sha256(textsend(
               regexp_replace(definition, '("[^"]*"|\w+)\.|\s', '', 'g'))), 'hex') END,
           CASE WHEN %s THEN definition END
    FROM (
        SELECT catalog, oid, type, identity, relation, definition FROM objects
        UNION ALL
        SELECT 0, 0, 'privileges on ' || type, identity, relation, ARRAY(
            SELECT DISTINCT (grantee::regrole, privilege_type)::text COLLATE "C"
            FROM aclexplode(privileges) WHERE privilege_type <> 'MAINTAIN' ORDER BY 1)::text
        FROM (SELECT type, identity, relation, privileges FROM objects
              UNION ALL SELECT 'column', identity, attrelid, attacl FROM columns
              UNION ALL SELECT 'sequence of column', identity, attrelid,
                               nullif(relacl, acldefault('s', relowner))
              FROM columns JOIN pg_class s ON s.oid = sequence) granted
        WHERE cardinality(privileges) > 0
        UNION ALL
        SELECT 0, 0, 'owner of ' || type, identity, relation, pg_get_userbyid(owner)
        FROM objects WHERE owner IS NOT NULL
        UNION ALL
        SELECT 0, 0, 'user mapping', format('%%I on server %%I', usename, srvname), 0, ''
        FROM pg_user_mappings
        UNION ALL
        SELECT 0, 0, 'column', identity, attrelid,
               (format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated,
                (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                 WHERE adrelid = attrelid AND adnum = attnum),
                (SELECT (seqincrement, seqmin, seqmax, seqcycle)::text
                 FROM pg_sequence WHERE seqrelid = sequence))::text
        FROM columns) found)";

// An object also needs its internal parts, as a view needs its rule, and a domain its constraints.
// A sequence outlives its table.
constexpr const char* kDependenciesSql = R"(
    SELECT classid, objid, refclassid, refobjid FROM pg_depend
    WHERE objid >= 16384 AND refobjid >= 16384
      AND NOT (deptype = 'a' AND classid = 'pg_class'::regclass AND refclassid = classid
               AND objid IN (SELECT seqrelid FROM pg_sequence))
    UNION
    SELECT refclassid, refobjid, classid, objid FROM pg_depend
    WHERE objid >= 16384 AND deptype = 'i'
    UNION
    SELECT 'pg_type'::regclass, contypid, tableoid, oid FROM pg_constraint WHERE contypid >= 16384)";

}  // namespace

absl::StatusOr<std::vector<Object>> ListObjects(pg::Connection& connection, bool with_definitions) {
  const std::vector<std::string> selects = Collect(Sources(), [](const Source& source) {
    return absl::StrFormat(kSourceSql, source.definition, source.table, source.privileges,
                           source.owner, source.catalog, source.condition);
  });
  ASSIGN_OR_RETURN(const pg::Result result, connection.Execute(absl::StrFormat(
                                                kObjectsSql, absl::StrJoin(selects, " UNION ALL "),
                                                with_definitions ? "true" : "false")));
  return Collect(result.rows(), [](const pg::Row& row) {
    return Object{.address = {row.ObjectId(0), row.ObjectId(1)},
                  .kind = row.Text(2),
                  .identity = row.Text(3),
                  .table = row.ObjectId(4),
                  .digest = row.Text(5),
                  .portable_digest = row.Text(row.IsNull(6) ? 5 : 6),
                  .definition = row.Text(7)};
  });
}

absl::StatusOr<Dependencies> ListDependencies(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(kDependenciesSql, {}));
  Dependencies dependencies;
  for (const pg::Row row : result.rows()) {
    dependencies.emplace(Address(row.ObjectId(0), row.ObjectId(1)),
                         Address(row.ObjectId(2), row.ObjectId(3)));
  }
  return dependencies;
}

std::set<Address> Reach(const Dependencies& dependencies, std::set<Address> start) {
  std::vector<Address> unvisited(start.begin(), start.end());
  while (!unvisited.empty()) {
    const auto [first, last] = dependencies.equal_range(unvisited.back());
    unvisited.pop_back();
    for (auto edge = first; edge != last; ++edge) {
      if (start.insert(edge->second).second) unvisited.push_back(edge->second);
    }
  }
  return start;
}

absl::StatusOr<std::map<Oid, Relation>> ListRelations(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT c.oid, nspname, relname, relkind = 'p', relpersistence = 'p', inhparent
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      LEFT JOIN pg_inherits ON inhrelid = c.oid
      WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
        AND nspname NOT IN ('pg_catalog', 'information_schema', 'pgbarge_capture') AND c.oid NOT IN (
          SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'))",
                                                             {}));
  std::map<Oid, Relation> relations;
  for (const pg::Row row : result.rows()) {
    // A table has a row for each of its parents.
    const Relation described = {.name = {row.Text(1), row.Text(2)},
                                .is_partitioned = row.Bool(3),
                                .is_logged = row.Bool(4)};
    Relation& relation = relations.try_emplace(row.ObjectId(0), described).first->second;
    if (!row.IsNull(5)) relation.parents.push_back(row.ObjectId(5));
  }
  return relations;
}

}  // namespace pgbarge::catalog
