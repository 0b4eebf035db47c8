#include "lib/catalog/descriptions.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace pgbarge::catalog {
namespace {

// Each of these queries selects an object's own properties, its owner, and its privileges. It
// finds the object by "at.object" and "at.part". See Describer::Sql() for the placeholders.

// From PostgreSQL 18, NOT NULL is a constraint with a name. It is described with its column.
constexpr const char* kColumnProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'column', 'name', attname, 'parent', attrelid::regclass, 'table', attrelid::int8,
        'relkind', relkind, 'depth', {depth attrelid}, 'is_local', attislocal,
        'data_type', format_type(atttypid, atttypmod),
        'collation', nullif(nullif(attcollation, typcollation), 0)::regcollation,
        'default', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                    WHERE adrelid = attrelid AND adnum = attnum AND {prints}),
        'missing_value', CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
        'generated', nullif(attgenerated, ''), 'identity_kind', nullif(attidentity, ''),
        'not_null', attnotnull, 'not_null_name', conname, 'not_null_is_valid', convalidated,
        'not_null_no_inherit', connoinherit, 'not_null_is_local', conislocal,
        'storage', nullif(attstorage, typstorage), 'type_storage', typstorage,
        'compression', nullif(attcompression, ''), 'statistics', nullif(attstattarget, -1),
        'options', {options}(attoptions) o)), relowner, attacl
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    LEFT JOIN LATERAL (
        SELECT conname, convalidated, connoinherit, conislocal FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'n' AND conkey[1] = attnum LIMIT 1) named ON true
    WHERE attrelid = at.object AND attnum = at.part AND NOT attisdropped
      AND relkind IN ('r', 'p', 'v', 'm', 'c'))";

// An index that a failed CREATE INDEX CONCURRENTLY has left does not count. That of a partitioned
// table is invalid until each partition's is attached.
constexpr const char* kRelationProperties = R"(
    SELECT jsonb_build_object(
        'kind', CASE WHEN relkind IN ('r', 'p') THEN 'table' WHEN relkind IN ('i', 'I') THEN 'index'
                     WHEN relkind = 'v' THEN 'view' WHEN relkind = 'm' THEN 'materialized view'
                     WHEN relkind = 'S' THEN 'sequence' ELSE 'other' END,
        'name', relname, 'schema', {schema}relnamespace), 'depth', {depth c.oid},
        'is_unlogged', relkind IN ('r', 'S') AND relpersistence = 'u',
        'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = reltablespace),
        'options', {options}(reloptions || ARRAY(
            SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = c.reltoastrelid)) o),
        'parents', ARRAY(SELECT inhparent::regclass::text FROM pg_inherits
                         WHERE inhrelid = c.oid ORDER BY inhseqno))
      || CASE WHEN relkind IN ('r', 'p') THEN jsonb_build_object(
            'partition_key', CASE WHEN {prints} THEN pg_get_partkeydef(c.oid) END,
            'bound', pg_get_expr(relpartbound, 0),
            'row_security', relrowsecurity, 'forces_row_security', relforcerowsecurity,
            'replica_identity', relreplident, 'is_typed', reloftype <> 0,
            'access_method', (SELECT amname FROM pg_am WHERE oid = relam AND relkind = 'r'))
         WHEN relkind IN ('v', 'm') THEN jsonb_build_object(
            'definition', CASE WHEN {prints} THEN rtrim(pg_get_viewdef(c.oid), ';') END, 'needs', (
                SELECT {needs}'pg_rewrite'::regclass AND objid = r.oid)
                FROM pg_rewrite r WHERE ev_class = c.oid AND rulename = '_RETURN'))
         WHEN relkind IN ('i', 'I') THEN (
            SELECT jsonb_build_object(
                'definition', pg_get_indexdef(c.oid), 'parent', indrelid::regclass,
                'table', indrelid::int8, 'is_clustered', indisclustered,
                'is_replica_identity', indisreplident)
            FROM pg_index WHERE indexrelid = c.oid)
         WHEN relkind = 'S' THEN (
            SELECT jsonb_build_object(
                'data_type', format_type(seqtypid, NULL), 'increment', seqincrement,
                'minimum', seqmin, 'maximum', seqmax, 'start', seqstart, 'cache', seqcache,
                'cycles', seqcycle, 'is_of_identity', deptype = 'i', 'owning_table', refobjid::int8,
                'owned_by', (pg_identify_object(refclassid, refobjid, refobjsubid)).identity)
            FROM pg_sequence LEFT JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
                AND refclassid = c.tableoid AND deptype IN ('a', 'i')
            WHERE seqrelid = c.oid)
         ELSE '{}' END,
        relowner,
        coalesce(relacl, CASE WHEN relkind = 'S' THEN acldefault('s', relowner)
                              WHEN relkind NOT IN ('i', 'I') THEN acldefault('r', relowner) END)
    FROM pg_class c
    WHERE c.oid = at.object AND relkind NOT IN ('c', 't') AND (relkind <> 'i' OR (
        SELECT indisvalid FROM pg_index WHERE indexrelid = c.oid)))";

// A foreign key's copies for each partition come and go with the key itself.
constexpr const char* kConstraintProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'constraint', 'name', conname, 'constraint_type', contype,
        'parent', coalesce(nullif(conrelid, 0)::regclass::text, contypid::regtype::text),
        'table', nullif(conrelid, 0)::int8, 'referenced', nullif(confrelid, 0)::int8,
        'referenced_name', nullif(confrelid, 0)::regclass,
        'needs', CASE WHEN confrelid <> 0 THEN ARRAY[[1259, confrelid::int8]] END,
        'depth', {depth conrelid}, 'is_local', conislocal,
        'is_partitioned', (SELECT relkind = 'p' FROM pg_class WHERE oid = conrelid),
        'definition', regexp_replace(pg_get_constraintdef(oid), ' NOT VALID$', ''),
        'is_valid', convalidated, 'is_deferrable', condeferrable, 'is_deferred', condeferred,
        'is_enforced', pg_get_constraintdef(oid) !~ ' NOT ENFORCED$'),
        coalesce((SELECT relowner FROM pg_class WHERE oid = conrelid),
                 (SELECT typowner FROM pg_type WHERE oid = contypid)), NULL::aclitem[]
    FROM pg_constraint
    WHERE oid = at.object AND contype NOT IN ('n', 't') AND (contype <> 'f' OR conparentid = 0))";

// PostgreSQL 14 marks a partition's copy of a trigger as internal.
constexpr const char* kTriggerProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'trigger', 'name', tgname, 'parent', tgrelid::regclass, 'table', tgrelid::int8,
        'depth', {depth tgrelid}, 'is_inherited', tgparentid <> 0, 'enabled', tgenabled,
        'definition', pg_get_triggerdef(t.oid), 'function', tgfoid::regprocedure,
        'needs', {needs}t.tableoid AND objid = t.oid)),
        relowner, NULL::aclitem[]
    FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
    WHERE t.oid = at.object AND (NOT tgisinternal OR tgparentid <> 0 AND tgconstraint = 0)
      AND tgfoid::regproc::text !~ '^pgbarge_fence[.]')";

constexpr const char* kRuleProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'rule', 'name', rulename, 'parent', ev_class::regclass, 'table', ev_class::int8,
        'enabled', ev_enabled, 'definition', rtrim(pg_get_ruledef(r.oid), ';'),
        'needs', {needs}r.tableoid AND objid = r.oid)), relowner, NULL::aclitem[]
    FROM pg_rewrite r JOIN pg_class c ON c.oid = ev_class
    WHERE r.oid = at.object AND rulename <> '_RETURN')";

constexpr const char* kPolicyProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'policy', 'name', polname, 'parent', polrelid::regclass, 'table', polrelid::int8,
        'needs', {needs}p.tableoid AND objid = p.oid), 'definition', concat(
            CASE WHEN polpermissive THEN 'AS PERMISSIVE' ELSE 'AS RESTRICTIVE' END, ' FOR ',
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, ' TO ',
            (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ')
             FROM unnest(polroles) role),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')),
        relowner, NULL::aclitem[]
    FROM pg_policy p JOIN pg_class c ON c.oid = polrelid WHERE p.oid = at.object)";

constexpr const char* kStatisticsProperties = R"(
    SELECT jsonb_build_object(
        'kind', 'statistics', 'name', stxname, 'schema', {schema}stxnamespace),
        'table', stxrelid::int8, 'definition', pg_get_statisticsobjdef(oid),
        'statistics', nullif(stxstattarget, -1)), stxowner, NULL::aclitem[]
    FROM pg_statistic_ext WHERE oid = at.object)";

constexpr const char* kRoutineProperties = R"(
    SELECT jsonb_build_object(
        'kind', CASE prokind WHEN 'a' THEN 'other' ELSE 'routine' END, 'name', proname,
        'schema', {schema}pronamespace), 'arguments', oidvectortypes(proargtypes),
        'definition', CASE WHEN prokind <> 'a' AND {prints} THEN pg_get_functiondef(p.oid) END,
        'needs', {needs}p.tableoid AND objid = p.oid)),
        proowner, coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc p WHERE oid = at.object)";

// The types of arrays, of tables' rows and of multiranges come with another object.
constexpr const char* kTypeProperties = R"(
    SELECT jsonb_build_object(
        'kind', CASE typtype WHEN 'd' THEN 'domain' WHEN 'e' THEN 'enum' WHEN 'c' THEN 'composite'
                             ELSE 'other' END,
        'name', typname, 'schema', {schema}typnamespace), 'relation', nullif(typrelid, 0)::int8,
        'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid
                        ORDER BY enumsortorder),
        'label_ids', ARRAY(SELECT oid::int8 FROM pg_enum WHERE enumtypid = t.oid
                           ORDER BY enumsortorder))
      || CASE WHEN typtype <> 'd' THEN '{}' ELSE jsonb_build_object(
        'data_type', format_type(typbasetype, typtypmod), 'not_null', typnotnull,
        'default', pg_get_expr(typdefaultbin, 0), 'collation', nullif(typcollation, (
            SELECT typcollation FROM pg_type WHERE oid = t.typbasetype))::regcollation) END,
        typowner, coalesce(typacl, acldefault('T', typowner))
    FROM pg_type t WHERE oid = at.object AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'i'))";

constexpr const char* kSchemaProperties = R"(
    SELECT jsonb_build_object('kind', 'schema', 'name', nspname),
           nspowner, coalesce(nspacl, acldefault('n', nspowner))
    FROM pg_namespace WHERE oid = at.object)";

constexpr const char* kExtensionProperties = R"(
    SELECT jsonb_build_object('kind', 'extension', 'name', extname, 'version', extversion,
                              'schema', {schema}extnamespace)), extowner, NULL::aclitem[]
    FROM pg_extension WHERE oid = at.object)";

// All default privileges of the database count as one object, with OID 0. Each entry says how they
// depart from the built-in ones: role, schema, kind of object, grantee, privilege, grant option,
// and whether it is granted or revoked.
constexpr const char* kDefaultPrivilegesProperties = R"(
    SELECT jsonb_build_object('kind', 'default privileges', 'identity', 'of the database',
                              'entries', ARRAY(
        SELECT jsonb_build_array(
            pg_get_userbyid(defaclrole), {schema}defaclnamespace), defaclobjtype,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type,
            bool_or(is_grantable), bool_or(is_set))
        FROM pg_default_acl, LATERAL (
            SELECT *, true AS is_set FROM aclexplode(nullif(defaclacl, '{}'))
            UNION ALL SELECT *, false FROM aclexplode(acldefault(
                translate(defaclobjtype::text, 'S', 's')::"char", defaclrole))
            WHERE defaclnamespace = 0) entries
        GROUP BY defaclrole, defaclnamespace, defaclobjtype, grantee, privilege_type
        HAVING count(*) = 1 OR bool_or(is_grantable))), NULL::oid, NULL::aclitem[]
    WHERE at.object = 0)";

constexpr const char* kOtherProperties = R"(
    SELECT '{"kind": "other"}'::jsonb, NULL::oid, NULL::aclitem[]
    WHERE (pg_identify_object(at.catalog, at.object, 0)).identity IS NOT NULL)";

// The owner's own privileges have an empty grantee, so that they stay the same under a new owner.
constexpr const char* kDescriptionSql = R"(
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'class', at.catalog::int8, 'oid', at.object::int8, 'sub', at.part, 'type', named.type,
        'identity', named.identity, 'owner', pg_get_userbyid(found.owner),
        'comment', (SELECT description FROM pg_description
                    WHERE objoid = at.object AND classoid = at.catalog AND objsubid = at.part),
        'acl', (SELECT jsonb_agg(entry) FROM (
            SELECT jsonb_build_array(
                CASE grantee WHEN 0 THEN 'PUBLIC' WHEN found.owner THEN ''
                             ELSE grantee::regrole::text END,
                privilege_type, bool_or(is_grantable))
            FROM aclexplode(nullif(found.acl, '{}')) GROUP BY grantee, privilege_type) acl (entry)))
        || found.properties)
    FROM ({address} OFFSET 0) at (catalog, object, part),
         LATERAL ({properties} OFFSET 0) found (properties, owner, acl),
         pg_identify_object(at.catalog, at.object, at.part) named)";

// The relations and routines that an object depends on. A table's row type counts as the table.
constexpr const char* kNeedsSql = R"((
    SELECT jsonb_agg(DISTINCT ARRAY[catalog, object]::int8[]) FROM pg_depend, LATERAL (
        SELECT refclassid, refobjid WHERE refclassid IN (1259, 1255)
        UNION ALL SELECT 1259, typrelid FROM pg_type
        WHERE refclassid = 1247 AND typrelid <> 0 AND oid = ANY (ARRAY[
            refobjid, (SELECT typelem FROM pg_type WHERE oid = refobjid)])) needed (catalog, object)
    WHERE refobjid >= 16384 AND classid = )";

// How many tables a table inherits from, directly or not.
std::string DepthSql(absl::string_view table) {
  return absl::StrCat("(WITH RECURSIVE up (oid) AS (SELECT ", table,
                      " UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid) "
                      "SELECT count(*) - 1 FROM up)");
}

std::string FindSql(absl::string_view catalog, absl::string_view condition) {
  return absl::StrCat("SELECT tableoid, oid, 0 FROM ", catalog,
                      " WHERE num_nulls($1::text, $2::name, $3::text) = 0 AND ", condition);
}

// The catalogs whose objects are described only by name.
constexpr auto kOtherCatalogs =
    std::to_array({"pg_am", "pg_cast", "pg_collation", "pg_conversion", "pg_foreign_data_wrapper",
                   "pg_foreign_server", "pg_language", "pg_opclass", "pg_operator", "pg_opfamily",
                   "pg_transform", "pg_ts_config", "pg_ts_dict", "pg_ts_parser", "pg_ts_template"});

// pg_user_mapping (1418) is readable only through its view.
std::string OtherAddressesSql() {
  std::string sql = "SELECT 1418::oid, umid, 0 FROM pg_user_mappings";
  for (const char* catalog : kOtherCatalogs) {
    absl::StrAppend(&sql, " UNION ALL SELECT tableoid, oid, 0 FROM ", catalog,
                    " WHERE oid >= 16384");
  }
  return sql;
}

}  // namespace

// {options}, {schema} and {needs} each open a subquery, which the text after them completes.
std::string Describer::Sql(absl::string_view address) const {
  const std::string properties = absl::StrReplaceAll(
      properties_sql,
      {{"{options}",
        "(SELECT jsonb_object_agg(split_part(o, '=', 1), substr(o, strpos(o, '=') + 1)) "
        "FROM unnest"},
       {"{schema}", "(SELECT nspname FROM pg_namespace WHERE oid = "},
       {"{needs}", kNeedsSql},
       // Printing some texts locks the tables in them, which GRANT and COMMENT do not.
       {"{prints}", "current_setting('pgbarge_capture.is_brief', true) IS DISTINCT FROM 'true'"},
       {"{depth attrelid}", DepthSql("attrelid")},
       {"{depth c.oid}", DepthSql("c.oid")},
       {"{depth conrelid}", DepthSql("conrelid")},
       {"{depth tgrelid}", DepthSql("tgrelid")}});
  return absl::StrReplaceAll(kDescriptionSql,
                             {{"{address}", address}, {"{properties}", properties}});
}

const std::vector<Describer>& Describers() {
  constexpr absl::string_view kSchema =
      " = (SELECT oid FROM pg_namespace WHERE nspname = $1::name)";
  static const auto& describers = *new std::vector<Describer>{
      {"column", kPgClass, true,
       R"(SELECT 1259::oid, attrelid, attnum::int FROM pg_attribute
          WHERE attrelid = to_regclass($1) AND attname = $2::name AND $3::text IS NOT NULL)",
       kColumnProperties},
      {"relation", kPgClass, false,
       FindSql("pg_class", absl::StrCat("relname = $2 AND relnamespace", kSchema)),
       kRelationProperties},
      {"constraint", kPgConstraint, false,
       FindSql("pg_constraint", R"(conname = $2 AND conrelid = coalesce(to_regclass($1), 0::oid)
           AND contypid = CASE WHEN to_regclass($1) IS NULL THEN to_regtype($1) ELSE 0::oid END)"),
       kConstraintProperties},
      {"trigger", 2620, false, FindSql("pg_trigger", "tgname = $2 AND tgrelid = to_regclass($1)"),
       kTriggerProperties},
      {"rule", 2618, false, FindSql("pg_rewrite", "rulename = $2 AND ev_class = to_regclass($1)"),
       kRuleProperties},
      {"policy", 3256, false, FindSql("pg_policy", "polname = $2 AND polrelid = to_regclass($1)"),
       kPolicyProperties},
      {"statistics", 3381, false,
       FindSql("pg_statistic_ext", absl::StrCat("stxname = $2 AND stxnamespace", kSchema)),
       kStatisticsProperties},
      {"routine", 1255, false,
       FindSql("pg_proc",
               absl::StrCat("proname = $2 AND oidvectortypes(proargtypes) = $3 AND pronamespace",
                            kSchema)),
       kRoutineProperties},
      {"type", kPgType, false,
       FindSql("pg_type", absl::StrCat("typname = $2 AND typnamespace", kSchema)), kTypeProperties},
      {"schema", kPgNamespace, false, FindSql("pg_namespace", "nspname = $2"), kSchemaProperties},
      {"extension", 3079, false, FindSql("pg_extension", "extname = $2"), kExtensionProperties},
      {"default_privileges", kPgDefaultAcl, false,
       "SELECT 826::oid, 0::oid, 0 WHERE num_nulls($1::text, $2::text, $3::text) = 0",
       kDefaultPrivilegesProperties},
      // For these, $1 is the catalog's OID, and $3 the identity.
      {"other", 0, false,
       absl::StrCat("SELECT * FROM (", OtherAddressesSql(), R"() other (catalog, object, part)
           WHERE catalog = $1::oid AND $2::text IS NOT NULL
             AND (pg_identify_object(catalog, object, 0)).identity = $3)"),
       kOtherProperties}};
  return describers;
}

const Describer& DescriberOf(Oid catalog, bool is_column) {
  for (const Describer& describer : Describers()) {
    if (describer.catalog == catalog && describer.is_for_columns == is_column) return describer;
  }
  return Describers().back();
}

// Schema public has a fixed OID, below those of users' objects.
std::string AllAddressesSql() {
  std::string sql = OtherAddressesSql() + R"(
      UNION ALL SELECT 826, 0, 0
      UNION ALL SELECT tableoid, oid, 0 FROM pg_namespace WHERE oid >= 16384 OR nspname = 'public'
      UNION ALL SELECT c.tableoid, attrelid, attnum
      FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      WHERE attrelid >= 16384 AND attnum > 0 AND relkind IN ('r', 'p', 'v', 'm', 'c'))";
  for (const char* catalog : {"pg_class", "pg_constraint", "pg_trigger", "pg_rewrite", "pg_policy",
                              "pg_statistic_ext", "pg_proc", "pg_type", "pg_extension"}) {
    absl::StrAppend(&sql, " UNION ALL SELECT tableoid, oid, 0 FROM ", catalog,
                    " WHERE oid >= 16384");
  }
  return sql;
}

}  // namespace pgbarge::catalog
