#include "lib/capture/install_sql.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/capture/filtering_sql.h"
#include "lib/capture/publishing_sql.h"
#include "lib/capture/recording_sql.h"
#include "lib/catalog/descriptions.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/quote.h"
#include "lib/source/filters.h"
#include "lib/source/publications.h"

namespace pgbarge::capture {
namespace {

// The checks keep out even a member of pg_write_all_data. Each table has a key, as another
// publication may have all tables.
constexpr const char* kTablesSql = R"(
CREATE SCHEMA pgbarge_capture;
CREATE TABLE pgbarge_capture.ddl (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), kind text NOT NULL, body text NOT NULL);
ALTER TABLE pgbarge_capture.ddl ALTER body SET STORAGE EXTERNAL;
CREATE TABLE pgbarge_capture.readers (
    slot name PRIMARY KEY, publication oid NOT NULL, patterns jsonb, search_path name[] NOT NULL,
    role name NOT NULL);
-- A column that --exclude-columns has matched stays hidden under any later name.
CREATE TABLE pgbarge_capture.hidden (
    publication oid, table_oid oid, number int2, PRIMARY KEY (publication, table_oid, number));
-- So does a condition of --where stay with a table that it has matched.
CREATE TABLE pgbarge_capture.conditions (publication oid, table_oid oid, condition text);
CREATE INDEX ON pgbarge_capture.conditions (table_oid);
ALTER TABLE pgbarge_capture.conditions REPLICA IDENTITY FULL;
CREATE TABLE pgbarge_capture.identities (table_oid oid PRIMARY KEY, kind "char" NOT NULL);
CREATE TABLE pgbarge_capture.withdrawn (member_oid oid PRIMARY KEY);
CREATE VIEW pgbarge_capture.active_readers AS SELECT * FROM pgbarge_capture.readers
    WHERE slot IN (SELECT slot_name FROM pg_get_replication_slots());
DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{ddl, readers, hidden, identities, withdrawn}'::text[] LOOP
        EXECUTE format('ALTER TABLE pgbarge_capture.%I ADD CHECK (current_user = %L)',
                       name, current_user);
    END LOOP;
END $$;
CREATE PUBLICATION pgbarge_capture FOR TABLE pgbarge_capture.ddl WITH (publish = 'insert');

-- A record is deleted at once: only its place in the WAL matters. Returns its command ID.
CREATE FUNCTION pgbarge_capture.put(kind text, body text) RETURNS int8 LANGUAGE plpgsql AS $f$
DECLARE
    place tid;
    command int8;
BEGIN
    INSERT INTO pgbarge_capture.ddl (kind, body) VALUES ($1, $2)
    RETURNING ctid, cmin::text INTO place, command;
    DELETE FROM pgbarge_capture.ddl WHERE ctid = place;
    RETURN command;
END $f$;

CREATE FUNCTION pgbarge_capture.signatures(oid[]) RETURNS TABLE (table_oid oid, signature text)
LANGUAGE plpgsql STABLE AS $f$ BEGIN RETURN QUERY {signatures}; END $f$;
)";

// Leaves out what is not replicated: temporary objects, pgbarge's own, and extensions' members.
constexpr const char* kDescribeSql = R"(
CREATE FUNCTION pgbarge_capture.describe(oid, oid, int) RETURNS jsonb LANGUAGE plpgsql STABLE AS $f$
DECLARE
    result jsonb;
BEGIN
    CASE {cases} END CASE;
    IF coalesce(result ->> 'parent', result ->> 'schema', result ->> 'identity')
           ~ '^(pg_temp|pg_toast|information_schema|pgbarge(_capture|_fence)?([.]|$))'
        OR result ->> 'type' ~ '^(publication|subscription)'
        OR result ->> 'kind' <> 'extension' AND EXISTS (
            SELECT FROM pg_depend WHERE deptype = 'e' AND classid = $1 AND objid = $2
            UNION ALL SELECT FROM pg_depend
            WHERE deptype = 'e' AND classid = 1259 AND objid = (result ->> 'table')::oid)
    THEN
        RETURN NULL;
    END IF;
    IF result ->> 'replica_identity' = 'f' THEN
        RETURN result || coalesce((SELECT jsonb_build_object('replica_identity', kind)
                                   FROM pgbarge_capture.identities WHERE table_oid = $2), '{}');
    END IF;
    RETURN result;
END $f$;
)";

// The functions that pgbarge calls.
constexpr const char* kReaderFunctionsSql = R"(
CREATE FUNCTION pgbarge_capture.describe_all(addresses int8[] DEFAULT NULL) RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER {settings} AS $f$
BEGIN
    IF addresses IS NULL THEN
        addresses := ARRAY(SELECT ARRAY[catalog::int8, object::int8, part]
                           FROM ({all addresses}) listed (catalog, object, part));
    END IF;
    RETURN QUERY SELECT description FROM generate_subscripts(addresses, 1) i, pgbarge_capture.describe(
        addresses[i][1]::oid, addresses[i][2]::oid, addresses[i][3]::int) description
    WHERE description IS NOT NULL;
END $f$;

CREATE FUNCTION pgbarge_capture.register(name, oid, jsonb, name[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $f$
BEGIN
    DELETE FROM pgbarge_capture.conditions kept USING pgbarge_capture.readers r
    WHERE r.slot = $1 AND kept.publication = $2 AND r.patterns IS DISTINCT FROM $3 AND condition IN (
        SELECT argument FROM pgbarge_capture.rules(ROW(r.*)::pgbarge_capture.active_readers, table_oid)
        WHERE matches);
    INSERT INTO pgbarge_capture.readers SELECT $1, $2, $3, $4, session_user EXCEPT TABLE pgbarge_capture.readers
    ON CONFLICT (slot) DO UPDATE SET publication = $2, patterns = $3, search_path = $4, role = session_user;
    DELETE FROM pgbarge_capture.hidden USING pg_publication_rel member
    WHERE publication = $2 AND (prpubid, prrelid) = ($2, table_oid) AND coalesce(number = ANY ({listed}), true);
    INSERT INTO pgbarge_capture.hidden SELECT $2, * FROM pgbarge_capture.unlisted($2) WHERE $3 IS NOT NULL
    ON CONFLICT DO NOTHING;
    PERFORM pgbarge_capture.keep_conditions(ROW(r.*)::pgbarge_capture.active_readers, prrelid)
    FROM pgbarge_capture.readers r, pg_publication_rel WHERE r.slot = $1 AND prpubid = $2;
END $f$;

CREATE FUNCTION pgbarge_capture.unregister(name) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $f$
    DELETE FROM pgbarge_capture.readers WHERE slot = $1
$f$;
)";

// Any role may read the tables, which hold nothing secret, so that its pg_dump keeps working.
constexpr const char* kPrivilegesSql = R"(
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pgbarge_capture FROM PUBLIC;
DO $$ DECLARE grantee text; BEGIN
    FOR grantee IN SELECT DISTINCT a.grantee::regrole FROM pg_default_acl, aclexplode(defaclacl) a
                   WHERE a.grantee NOT IN (0, defaclrole) AND pg_get_userbyid(a.grantee) <> current_user
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA pgbarge_capture FROM %1$s;
                        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pgbarge_capture FROM %1$s;
                        REVOKE ALL ON ALL TABLES IN SCHEMA pgbarge_capture FROM %1$s', grantee);
    END LOOP;
END $$;
REVOKE ALL ON SCHEMA pgbarge_capture FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA pgbarge_capture FROM PUBLIC;
GRANT USAGE ON SCHEMA pgbarge_capture TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA pgbarge_capture TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgbarge_capture.put_rows TO PUBLIC;
)";

struct EventTrigger {
  const char* name;
  const char* event;
  const char* function;
};

// Event triggers fire in the order of their names, and so these before the application's.
constexpr std::array<EventTrigger, kEventTriggers> kTriggers = {{
    {"!pgbarge_start", "ddl_command_start", "on_event"},
    {"!pgbarge_rewrite", "table_rewrite", "on_event"},
    {"!pgbarge_drop", "sql_drop", "on_event"},
    {"!pgbarge_end", "ddl_command_end", "on_event"},
    {"!pgbarge_end_rows", "ddl_command_end", "send_rows"},
}};

std::string DescribeCases() {
  std::string cases;
  for (const catalog::Describer& describer : catalog::Describers()) {
    absl::StrAppend(&cases,
                    describer.catalog == 0
                        ? "\n    ELSE"
                        : absl::StrFormat("\n    WHEN $1 = %d AND $3 %s 0 THEN", describer.catalog,
                                          describer.is_for_columns ? "<>" : "="),
                    " result := (", describer.Sql("SELECT $1, $2, $3"), ");");
  }
  return cases;
}

// The author's session may have any settings. These make printing uniform, and each query a few
// index lookups that are planned once.
std::string FunctionSettings() {
  std::string settings = R"(
    SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET row_security = off
    SET client_min_messages = warning SET array_nulls = on SET jit = off
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_indexscan = on
    SET enable_nestloop = on SET enable_tidscan = on SET enable_hashjoin = off
    SET enable_mergejoin = off SET max_parallel_workers_per_gather = 0)";
  for (const auto& [name, value] : catalog::kDescriptionSettings) {
    absl::StrAppendFormat(&settings, "\n    SET %s = '%s'", name, value);
  }
  return settings;
}

}  // namespace

std::string InstallSql(int server_version) {
  const bool has_filters = server_version >= 150000;
  std::string sql = absl::StrReplaceAll(
      absl::StrCat("SET LOCAL search_path = pg_catalog, pg_temp;\n",
                   "SET LOCAL standard_conforming_strings = on;\n",
                   "SET LOCAL check_function_bodies = off;", kTablesSql, kDescribeSql,
                   kReaderFunctionsSql, kFilteringSql, kPublishingSql, kRecordingSql,
                   kPrivilegesSql),
      {{"{settings}", FunctionSettings()},
       {"{cases}", DescribeCases()},
       {"{all addresses}", catalog::AllAddressesSql()},
       {"{signatures}", catalog::SignaturesSql()},
       {"{sent as}", source::SentAsSql(server_version, "reader.publication", "relation.oid")},
       {"{hidden objects}",
        source::HiddenObjectsSql("SELECT attrelid, attname FROM columns JOIN pg_attribute ON "
                                 "(attrelid, attnum) = (table_oid, number)")},
       {"{listed}", has_filters ? "member.prattrs::int2[]" : "NULL::int2[]"},
       {"{is filtered}",
        has_filters ? "(member.prattrs IS NOT NULL OR member.prqual IS NOT NULL)" : "false"},
       {"{key covers filter}", has_filters ? source::kKeyCoversFilterSql : "true"},
       {"{list covers key}", has_filters ? source::kListCoversKeySql : "true"},
       {"{is new}", "age(xmin) <= 0 AND pgbarge_capture.is_new(xmin, cmin)"}});
  absl::StrAppend(&sql, "COMMENT ON SCHEMA pgbarge_capture IS ", pg::QuoteLiteral(kFormatComment),
                  ";\n");
  for (const auto& [name, event, function] : kTriggers) {
    absl::StrAppendFormat(&sql,
                          "CREATE EVENT TRIGGER \"%1$s\" ON %2$s EXECUTE FUNCTION "
                          "pgbarge_capture.%3$s();\nALTER EVENT TRIGGER \"%1$s\" ENABLE ALWAYS;\n",
                          name, event, function);
  }
  return sql;
}

std::string GrantSql(const std::string& role) {
  return absl::StrCat(
      "GRANT EXECUTE ON FUNCTION pgbarge_capture.register, pgbarge_capture.unregister, "
      "pgbarge_capture.describe_all, pgbarge_capture.announce TO ",
      pg::QuoteIdentifier(role), ";");
}

std::string DropTriggersSql() {
  std::string sql;
  for (const EventTrigger& trigger : kTriggers) {
    absl::StrAppendFormat(&sql, "DROP EVENT TRIGGER IF EXISTS \"%s\"; ", trigger.name);
  }
  return sql;
}

std::string DropSchemaSql() {
  return "DROP PUBLICATION IF EXISTS pgbarge_capture; DROP SCHEMA pgbarge_capture CASCADE;";
}

}  // namespace pgbarge::capture
