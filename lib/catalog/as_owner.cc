#include "lib/catalog/as_owner.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

// Three functions of the session's own role. A rollback removes them together with all that an
// owner's code has made since, so that code never gets to take their names.
//
// pgbarge_definer() returns the name of an owner's SECURITY DEFINER function. The owner can alter
// that, so it is made afresh unless it is intact. pgbarge_as_owner() calls it. It keeps the search
// path, on which the owner's code may rely, and afterwards restores the settings that decide how
// the session reads SQL and values, and whether it commits durably.
constexpr const char* kInstallSql = R"sql(DO $install$ BEGIN
    IF pg_catalog.to_regprocedure('pg_temp.pgbarge_leave(pg_catalog.name)') IS NOT NULL THEN
        RETURN;
    END IF;

    CREATE FUNCTION pg_temp.pgbarge_definer(owner pg_catalog.name) RETURNS pg_catalog.text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
    DECLARE
        role oid := quote_ident(owner)::regrole;
        definer text := 'pg_temp.pgbarge_definer_' || role;
        signature text := definer || '(text, record, bool)';
        body text := 'DECLARE affected pg_catalog.int8; BEGIN
            IF $3 THEN RETURN QUERY EXECUTE $1 USING $2; RETURN; END IF;
            EXECUTE $1 USING $2; GET DIAGNOSTICS affected = ROW_COUNT;
            RETURN QUERY SELECT affected; END';
    BEGIN
        IF NOT EXISTS (
            SELECT FROM pg_proc
            WHERE oid = to_regprocedure(signature) AND prosecdef AND proowner = role
              AND prosrc = body AND proconfig IS NULL AND provolatile = 'v')
        THEN
            EXECUTE format('DROP FUNCTION IF EXISTS %1$s;
                CREATE FUNCTION %1$s RETURNS SETOF record LANGUAGE plpgsql SECURITY DEFINER AS %2$L;
                ALTER FUNCTION %1$s OWNER TO %3$I; REVOKE ALL ON FUNCTION %1$s FROM PUBLIC',
                signature, body, owner);
        END IF;
        RETURN definer;
    END $$;

    CREATE FUNCTION pg_temp.pgbarge_as_owner(
        owner pg_catalog.name, statement pg_catalog.text, input pg_catalog.record,
        columns pg_catalog.text)
    RETURNS SETOF pg_catalog.record LANGUAGE plpgsql AS $$
    DECLARE
        names pg_catalog.text[] := '{search_path, standard_conforming_strings, client_encoding,
            synchronous_commit, row_security, DateStyle, IntervalStyle, TimeZone, bytea_output,
            extra_float_digits, lc_monetary, xmloption, array_nulls, transform_null_equals}';
        settings pg_catalog.text[] := ARRAY(
            SELECT pg_catalog.current_setting(name) FROM pg_catalog.unnest(names) name);
    BEGIN
        RETURN QUERY EXECUTE pg_catalog.format(
            'SELECT * FROM %s($1, $2, $3) result (%s)', pg_temp.pgbarge_definer(owner),
            coalesce(columns, 'affected pg_catalog.int8'))
        USING statement, input, columns IS NOT NULL;
        PERFORM pg_catalog.set_config(name, setting, false)
        FROM ROWS FROM (pg_catalog.unnest(names), pg_catalog.unnest(settings)) saved (name, setting);
    END $$;

    CREATE FUNCTION pg_temp.pgbarge_leave(owner pg_catalog.name) RETURNS pg_catalog.void
    LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM FROM pg_temp.pgbarge_as_owner(
            owner, 'SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED'::pg_catalog.text,
            ROW(), NULL::pg_catalog.text) result (affected pg_catalog.int8);
        EXECUTE 'CLOSE ALL';
        IF EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql) OR EXISTS (
            SELECT FROM pg_catalog.pg_shdepend
            WHERE (dbid, classid, objid) OPERATOR(pg_catalog.=) ANY (
                SELECT d.oid, classid, objid FROM pg_catalog.pg_depend, pg_catalog.pg_database d
                WHERE refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass
                  AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema()
                  AND classid OPERATOR(pg_catalog.<>) 'pg_catalog.pg_proc'::pg_catalog.regclass
                  AND datname OPERATOR(pg_catalog.=) pg_catalog.current_database())
              AND deptype OPERATOR(pg_catalog.=) 'o'
              AND NOT pg_catalog.pg_has_role(refobjid, current_user, 'USAGE'))
        THEN
            RAISE 'code of role "%" has prepared a statement or created a temporary object', owner
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'pgbarge could come to use that with its own rights.';
        END IF;
    END $$;
    END $install$)sql";

// Takes the role, the schema and the query that runs the statement. Two sessions cannot change a
// schema's privileges at once, hence the lock. Identity columns bring sequences.
constexpr const char* kLendCreateSql = R"(
    DECLARE
        owner name := %s;
        space name := %s;
        counting text := 'SELECT pg_catalog.count(*) FROM pg_catalog.pg_depend
            WHERE refobjid OPERATOR(pg_catalog.=) pg_catalog.quote_ident($1)::pg_catalog.regnamespace
              AND objid OPERATOR(pg_catalog.<>) ALL (SELECT seqrelid FROM pg_catalog.pg_sequence)';
        before int8;
        after int8;
    BEGIN
        IF NOT pg_catalog.has_schema_privilege(owner, space::text, 'CREATE') THEN
            PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('pgbarge lends CREATE'));
            EXECUTE counting INTO before USING space;
            EXECUTE pg_catalog.format('GRANT CREATE ON SCHEMA %%I TO %%I', space, owner);
        END IF;
        EXECUTE %s;
        IF before IS NULL THEN RETURN; END IF;
        EXECUTE pg_catalog.format('REVOKE CREATE ON SCHEMA %%I FROM %%I', space, owner);
        EXECUTE counting INTO after USING space;
        IF after OPERATOR(pg_catalog.>) (before OPERATOR(pg_catalog.+) 1) THEN
            RAISE 'code of role "%%" has created an object in schema "%%"', owner, space;
        END IF;
    END)";

// Takes the role, the kinds and the objects of the privileges, and the SQL to run.
constexpr const char* kLendSql = R"(
    DECLARE
        owner name := %s;
        loans text[];
        loan text;
        path text := pg_catalog.current_setting('search_path');
    BEGIN
        SET LOCAL search_path = pg_catalog, pg_temp;
        loans := ARRAY(
            SELECT DISTINCT CASE kind
                WHEN 0 THEN CASE WHEN NOT has_schema_privilege(owner, to_regnamespace(object), 'USAGE')
                                 THEN 'USAGE ON SCHEMA ' || object END
                WHEN 1 THEN CASE WHEN NOT has_any_column_privilege(owner, to_regclass(object), 'REFERENCES')
                                 THEN 'REFERENCES ON TABLE ' || object END
                WHEN 2 THEN CASE WHEN NOT has_function_privilege(owner, to_regprocedure(object), 'EXECUTE')
                                 THEN 'EXECUTE ON FUNCTION ' || object END
                ELSE CASE WHEN NOT has_database_privilege(owner, current_database(), 'CREATE')
                          THEN 'CREATE ON DATABASE ' || quote_ident(current_database()) END END
            FROM unnest(%s::int[], %s::text[]) wanted (kind, object));
        loans := array_remove(loans, NULL);
        PERFORM set_config('search_path', path, true);
        FOREACH loan IN ARRAY loans LOOP
            PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('pgbarge lends CREATE'));
            EXECUTE pg_catalog.format('GRANT %%s TO %%I', loan, owner);
        END LOOP;
        EXECUTE %s;
        FOREACH loan IN ARRAY loans LOOP
            BEGIN
                EXECUTE pg_catalog.format('REVOKE %%s FROM %%I', loan, owner);
            EXCEPTION WHEN invalid_schema_name THEN -- The statement has dropped it.
            END;
        END LOOP;
    END)";

// An argument of another type could reach an overload that the owner's code has made.
std::string Typed(absl::string_view text, absl::string_view type) {
  return absl::StrCat(pg::QuoteLiteral(text), "::pg_catalog.", type);
}

template <typename TableOrRole>
std::string EnterCallAndLeave(const TableOrRole& subject, absl::string_view statement) {
  OwnerSwitch owner;
  std::vector<std::string> statements = owner.Enter(subject);
  statements.push_back(
      absl::StrCat("SELECT pg_catalog.count(*) FROM (", owner.Call(statement), ") affected"));
  absl::c_move(owner.Leave(), std::back_inserter(statements));
  return absl::StrJoin(statements, ";") + ";";
}

}  // namespace

std::vector<std::string> OwnerSwitch::Enter(const std::string& role) {
  if (role == role_) return {};
  std::vector<std::string> statements =
      role_.empty() ? std::vector<std::string>{kInstallSql} : Leave();
  role_ = role;
  return statements;
}

std::vector<std::string> OwnerSwitch::Enter(const Table& table) {
  std::vector<std::string> statements = Enter(table.owner.role);
  const std::string name = table.name.Quoted();
  if (table.owner.is_under_row_security && !absl::c_linear_search(unforced_, name)) {
    unforced_.push_back(name);
    statements.push_back(absl::StrCat("ALTER TABLE ONLY ", name, " NO FORCE ROW LEVEL SECURITY"));
  }
  return statements;
}

std::string OwnerSwitch::Call(absl::string_view statement, absl::string_view columns,
                              absl::string_view input) const {
  const std::string call = absl::StrFormat(
      "pg_temp.pgbarge_as_owner(%s, %s, %s, %s)", Typed(role_, "name"), Typed(statement, "text"),
      input, columns.empty() ? "NULL::pg_catalog.text" : Typed(columns, "text"));
  if (!columns.empty()) return absl::StrFormat("SELECT * FROM %s result (%s)", call, columns);
  return absl::StrFormat(
      "SELECT FROM %s result (affected pg_catalog.int8), "
      "pg_catalog.generate_series(1::pg_catalog.int8, affected)",
      call);
}

std::vector<std::string> OwnerSwitch::Leave() {
  if (role_.empty()) return {};
  std::vector<std::string> statements = {
      absl::StrCat("SELECT pg_temp.pgbarge_leave(", Typed(std::exchange(role_, ""), "name"), ")")};
  for (const std::string& name : std::exchange(unforced_, {})) {
    statements.push_back(absl::StrCat("ALTER TABLE ONLY ", name, " FORCE ROW LEVEL SECURITY"));
  }
  return statements;
}

std::string AsOwnerSql(const std::string& role, absl::string_view statement) {
  return EnterCallAndLeave(role, statement);
}

std::string AsOwnerSql(const Table& table, absl::string_view statement) {
  return EnterCallAndLeave(table, statement);
}

std::string CreateAsOwnerSql(const std::string& role, const std::string& schema,
                             absl::string_view statement) {
  const std::string body =
      absl::StrFormat(kLendCreateSql, pg::QuoteLiteral(role), pg::QuoteLiteral(schema),
                      pg::QuoteLiteral(AsOwnerSql(role, statement)));
  return absl::StrCat("DO ", pg::QuoteLiteral(body), ";");
}

std::string LendingSql(const std::string& role, const std::vector<Privilege>& privileges,
                       const std::string& sql) {
  const auto kinds = Collect(
      privileges, [](const Privilege& privilege) { return static_cast<int>(privilege.kind); });
  const std::string body =
      absl::StrFormat(kLendSql, pg::QuoteLiteral(role), pg::QuoteLiteral(pg::ArrayLiteral(kinds)),
                      pg::QuoteLiteral(pg::ArrayLiteral(Collect(privileges, &Privilege::object))),
                      pg::QuoteLiteral(sql));
  return absl::StrCat("DO ", pg::QuoteLiteral(body), ";");
}

std::string ActAsOwnerHint(const std::string& role) {
  return absl::StrFormat(
      "The owner's code runs with the rights of role %1$s, not pgbarge's. That takes GRANT %1$s TO "
      "pgbarge's role, and TEMPORARY on the database for both.",
      pg::QuoteIdentifier(role));
}

}  // namespace pgbarge::catalog
