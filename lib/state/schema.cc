#include "lib/state/schema.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::state {
namespace {

// Format 4 is the first that was released.
constexpr int kOldestFormat = 4;

// Entry 0 creates kOldestFormat, and each later entry upgrades to the next format. Add to the end;
// never change what a released entry creates. Every table has a primary key, as the target may
// itself publish all its tables.
constexpr std::array kMigrations = {
    R"(
    CREATE TABLE pgbarge.version (
      singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
      version integer NOT NULL,
      owns_schema boolean NOT NULL DEFAULT true);
    INSERT INTO pgbarge.version (version) VALUES (0);

    CREATE TABLE pgbarge.replications (
      slot text PRIMARY KEY,
      source_system_id text NOT NULL,
      source_database_oid oid NOT NULL,
      publication text NOT NULL,
      publication_oid oid,
      owns_publication boolean NOT NULL,
      owns_slot boolean NOT NULL,
      created_at timestamptz NOT NULL DEFAULT now(),
      tables text NOT NULL DEFAULT '',
      excluded_tables text NOT NULL DEFAULT '',
      source_timeline bigint,
      source_timeline_start pg_lsn,
      source_started text,
      no_owner boolean NOT NULL DEFAULT false,
      no_acl boolean NOT NULL DEFAULT false,
      finished boolean NOT NULL DEFAULT false,
      stopped_at timestamptz,
      stop_reason text);

    CREATE TABLE pgbarge.progress (
      slot text PRIMARY KEY,
      lsn pg_lsn NOT NULL,
      updated_at timestamptz NOT NULL DEFAULT now(),
      skips pg_lsn[] NOT NULL DEFAULT '{}',
      last_commit_lsn pg_lsn,
      last_commit_time timestamptz,
      as_of timestamptz);

    CREATE TABLE pgbarge.conflicts (
      id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
      slot text NOT NULL,
      recorded_at timestamptz NOT NULL DEFAULT now(),
      kind text NOT NULL,
      table_schema text NOT NULL,
      table_name text NOT NULL,
      commit_lsn pg_lsn NOT NULL,
      key json NOT NULL,
      lost_row json NOT NULL,
      resolution text NOT NULL DEFAULT 'skipped');

    CREATE TABLE pgbarge.members (
        slot text,
        member_oid oid,
        object_oid oid NOT NULL,
        name text NOT NULL,
        PRIMARY KEY (slot, member_oid));

    CREATE TABLE pgbarge.identities (
        slot text,
        table_oid oid,
        kind text NOT NULL,
        index_oid oid NOT NULL,
        PRIMARY KEY (slot, table_oid));

    CREATE TABLE pgbarge.tables (
        slot text,
        table_oid oid,
        table_schema text NOT NULL,
        table_name text NOT NULL,
        target_table regclass,
        created boolean NOT NULL,
        pending boolean NOT NULL,
        storage text NOT NULL,
        target_storage text,
        snapshot_lsn pg_lsn,
        parts xid[] NOT NULL DEFAULT '{}',
        size bigint NOT NULL DEFAULT 0,
        estimated_rows bigint NOT NULL DEFAULT 0,
        copied_rows bigint NOT NULL DEFAULT 0,
        copied_bytes bigint NOT NULL DEFAULT 0,
        PRIMARY KEY (slot, table_oid));

    CREATE TABLE pgbarge.steps (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        slot text NOT NULL,
        stage integer NOT NULL,
        object text NOT NULL,
        table_oid oid NOT NULL,
        sql text NOT NULL,
        optional boolean NOT NULL,
        problem text);

    CREATE TABLE pgbarge.baselines (
        slot text PRIMARY KEY,
        objects text[] NOT NULL,
        digests text[] NOT NULL);
    )",
    R"(
    ALTER TABLE pgbarge.replications 
      ADD publication_xmin text,
      ADD is_copied boolean NOT NULL DEFAULT false,
      ADD ddl text NOT NULL DEFAULT 'off',
      ADD capture_table oid, ADD capture_lsn pg_lsn,
        ADD roles boolean NOT NULL DEFAULT false, ADD excluded_extensions text NOT NULL DEFAULT '',
      ADD mapping text[] NOT NULL DEFAULT '{}',
      ADD resyncs boolean NOT NULL DEFAULT false;
    ALTER TABLE pgbarge.progress ADD ddl_skips pg_lsn[] NOT NULL DEFAULT '{}';
    ALTER TABLE pgbarge.tables
      ADD replaces boolean NOT NULL DEFAULT false, ADD stale boolean NOT NULL DEFAULT false,
      ADD request text;
    CREATE INDEX ON pgbarge.tables (slot) WHERE request IS NOT NULL;
    CREATE TABLE pgbarge.objects (
        slot text,
        catalog oid,
        object_oid oid,
        sub integer,
        name text NOT NULL,
        description text NOT NULL,
        is_owed boolean NOT NULL,
        PRIMARY KEY (slot, catalog, object_oid, sub));
    CREATE INDEX ON pgbarge.objects USING hash (name);
    CREATE INDEX ON pgbarge.objects (slot) WHERE is_owed;
    ALTER TABLE pgbarge.steps ADD run_as text, ADD creates_in text;
    CREATE TABLE pgbarge.writers (
        slot text,
        writer integer,
        writers integer NOT NULL,
        whole_tables oid[] NOT NULL,
        split_tables oid[] NOT NULL,
        lsn pg_lsn NOT NULL,
        last_commit_lsn pg_lsn NOT NULL,
        last_commit_time timestamptz NOT NULL,
        PRIMARY KEY (slot, writer));
    CREATE TABLE pgbarge.copies (
        slot text,
        catalog oid,
        object_oid oid,
        source_digest text NOT NULL,
        target_digest text NOT NULL,
        PRIMARY KEY (slot, catalog, object_oid));
    CREATE FUNCTION pgbarge.fail(code text, message text) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN RAISE USING ERRCODE = code, MESSAGE = message; END';
    CREATE FUNCTION pgbarge.run(statement text) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN EXECUTE statement; RETURN true; END';
    GRANT EXECUTE ON FUNCTION pgbarge.fail, pgbarge.run TO PUBLIC;
    )",
};
constexpr int kFormatVersion = kOldestFormat + kMigrations.size() - 1;

// The key spells "pgbarge" in ASCII.
constexpr const char* kLockSql = "SELECT pg_catalog.pg_advisory_xact_lock(31638869630936933)";

}  // namespace

absl::StatusOr<int> InstalledVersion(pg::Connection& target) {
  // This reads pg_tables, since the cache behind to_regclass() can predate another session's
  // installation.
  ASSIGN_OR_RETURN(const pg::Result table, target.Query(R"(
      SELECT FROM pg_tables WHERE schemaname = 'pgbarge' AND tablename = 'version')",
                                                        {}));
  if (table.empty()) return 0;
  ASSIGN_OR_RETURN(const pg::Result row, target.Execute("SELECT version FROM pgbarge.version"));
  const auto version = static_cast<int>(row.empty() ? 0 : row.front().Int(0));
  if (version <= 0) {
    return Refusal("table \"pgbarge.version\" has no format version in it",
                   "Restore schema \"pgbarge\" together with the replicated data.");
  }
  if (version < kOldestFormat) {
    return Refusal(
        absl::StrFormat(
            "schema \"pgbarge\" has format version %d, which no release of pgbarge wrote", version),
        "Run pgbarge drop with the build that made it, and start again.");
  }
  if (version > kFormatVersion) {
    return Refusal(absl::StrFormat("schema \"pgbarge\" has format version %d, and this pgbarge "
                                   "knows only up to %d",
                                   version, kFormatVersion),
                   "Upgrade pgbarge.");
  }
  return version;
}

namespace {

// Installs or upgrades the schema, within the caller's transaction. Other callers wait until that
// ends.
absl::Status InstallSchema(pg::Connection& target) {
  RETURN_IF_ERROR(target.Run(kLockSql));
  // IF NOT EXISTS would need CREATE on the database even where a DBA has made the schema for us.
  ASSIGN_OR_RETURN(const pg::Result schema,
                   target.Query("SELECT FROM pg_namespace WHERE nspname = 'pgbarge'", {}));
  if (schema.empty()) {
    RETURN_IF_ERROR(target.Run("CREATE SCHEMA pgbarge"));
  }
  ASSIGN_OR_RETURN(const int version, InstalledVersion(target));
  const bool is_new = version == 0;
  for (int next = is_new ? kOldestFormat : version + 1; next <= kFormatVersion; ++next) {
    RETURN_IF_ERROR(
        target.Run(absl::StrCat("SET LOCAL search_path = '';", kMigrations[next - kOldestFormat],
                                "UPDATE pgbarge.version SET version = ", next)));
  }
  if (!is_new || schema.empty()) return absl::OkStatus();
  return target.Run("UPDATE pgbarge.version SET owns_schema = false");
}

// Runs `body` in a transaction that first installs or upgrades the schema.
absl::Status InstallAndRun(pg::Connection& target, absl::FunctionRef<absl::Status()> body) {
  RETURN_IF_ERROR(target.Run("BEGIN"));
  RETURN_IF_ERROR(InstallSchema(target));
  RETURN_IF_ERROR(body());
  return target.Run("COMMIT");
}

}  // namespace

absl::Status InTransaction(pg::Connection& target, absl::FunctionRef<absl::Status()> body) {
  return Annotate(InstallAndRun(target, body), "could not write schema \"pgbarge\" on the target");
}

absl::StatusOr<bool> OpenSchema(pg::Connection& target) {
  ASSIGN_OR_RETURN(const int version, InstalledVersion(target));
  if (version == 0) return false;
  if (version < kFormatVersion) {
    RETURN_IF_ERROR(InstallAndRun(target, [] { return absl::OkStatus(); }));
  }
  return true;
}

absl::StatusOr<bool> RemoveSchemaIfUnused(pg::Connection& target) {
  RETURN_IF_ERROR(target.Run(kLockSql));
  ASSIGN_OR_RETURN(const pg::Result unused, target.Query(R"(
      SELECT owns_schema FROM pgbarge.version
      WHERE NOT EXISTS (TABLE pgbarge.replications) AND NOT EXISTS (TABLE pgbarge.conflicts)
        AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = version.tableoid), 'USAGE'))",
                                                         {}));
  if (unused.empty()) return false;
  // What a user has built on these tables, or put beside them, stays.
  RETURN_IF_ERROR(
      target.Run(absl::StrFormat(R"(DO $$ BEGIN
      DROP TABLE pgbarge.version, pgbarge.replications, pgbarge.progress, pgbarge.conflicts,
          pgbarge.members, pgbarge.identities, pgbarge.tables, pgbarge.steps, pgbarge.baselines,
          pgbarge.objects, pgbarge.writers, pgbarge.copies;
      DROP FUNCTION pgbarge.fail, pgbarge.run;
      BEGIN %s EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END;
      EXCEPTION WHEN dependent_objects_still_exist THEN END $$)",
                                 unused.front().Bool(0) ? "DROP SCHEMA pgbarge;" : "")));
  ASSIGN_OR_RETURN(const int version, InstalledVersion(target));
  return version == 0;
}

}  // namespace pgbarge::state
