CREATE SCHEMA pgbarge;

CREATE TABLE pgbarge.version (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version integer NOT NULL, owns_schema boolean NOT NULL DEFAULT true);
INSERT INTO pgbarge.version (version) VALUES (4);

CREATE TABLE pgbarge.replications (
    slot text PRIMARY KEY, source_system_id text NOT NULL, source_database_oid oid NOT NULL,
    publication text NOT NULL, publication_oid oid, owns_publication boolean NOT NULL,
    owns_slot boolean NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    tables text NOT NULL DEFAULT '', excluded_tables text NOT NULL DEFAULT '',
    source_timeline bigint, source_timeline_start pg_lsn, source_started text,
    no_owner boolean NOT NULL DEFAULT false, no_acl boolean NOT NULL DEFAULT false,
    finished boolean NOT NULL DEFAULT false, stopped_at timestamptz, stop_reason text);
INSERT INTO pgbarge.replications
SELECT 'pgbarge', source_system_id, source_database_oid, 'pgbarge', publication_oid, true, true,
       now(), '', '', source_timeline, source_timeline_start, source_started
FROM live.replications;

CREATE TABLE pgbarge.progress (
    slot text PRIMARY KEY, lsn pg_lsn NOT NULL, updated_at timestamptz NOT NULL DEFAULT now(),
    skips pg_lsn[] NOT NULL DEFAULT '{}', last_commit_lsn pg_lsn, last_commit_time timestamptz,
    as_of timestamptz);
INSERT INTO pgbarge.progress SELECT 'pgbarge', lsn FROM live.progress;

CREATE TABLE pgbarge.conflicts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, slot text NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(), kind text NOT NULL, table_schema text NOT NULL,
    table_name text NOT NULL, commit_lsn pg_lsn NOT NULL, key json NOT NULL, lost_row json NOT NULL,
    resolution text NOT NULL DEFAULT 'skipped');
INSERT INTO pgbarge.conflicts (slot, kind, table_schema, table_name, commit_lsn, key, lost_row)
VALUES ('pgbarge', 'delete_missing', 'public', 't', '0/1', '{"id" : "7"}', '{"id" : "7"}');

CREATE TABLE pgbarge.members (
    slot text, member_oid oid, object_oid oid NOT NULL, name text NOT NULL,
    PRIMARY KEY (slot, member_oid));
INSERT INTO pgbarge.members SELECT slot, member_oid, object_oid, name FROM live.members;

CREATE TABLE pgbarge.identities (
    slot text, table_oid oid, kind text NOT NULL, index_oid oid NOT NULL,
    PRIMARY KEY (slot, table_oid));

CREATE TABLE pgbarge.tables (
    slot text, table_oid oid, table_schema text NOT NULL, table_name text NOT NULL,
    target_table regclass, created boolean NOT NULL, pending boolean NOT NULL,
    storage text NOT NULL, target_storage text, snapshot_lsn pg_lsn,
    parts xid[] NOT NULL DEFAULT '{}', size bigint NOT NULL DEFAULT 0,
    estimated_rows bigint NOT NULL DEFAULT 0, copied_rows bigint NOT NULL DEFAULT 0,
    copied_bytes bigint NOT NULL DEFAULT 0, PRIMARY KEY (slot, table_oid));
INSERT INTO pgbarge.tables
SELECT slot, table_oid, table_schema, table_name, target_table, created, pending, storage,
       target_storage, snapshot_lsn
FROM live.tables;

CREATE TABLE pgbarge.steps (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, slot text NOT NULL, stage integer NOT NULL,
    object text NOT NULL, table_oid oid NOT NULL, sql text NOT NULL, optional boolean NOT NULL,
    problem text);
INSERT INTO pgbarge.steps (slot, stage, object, table_oid, sql, optional)
VALUES ('pgbarge', 80, 'comment on t', 0, 'COMMENT ON TABLE public.t IS ''stored'';', false);

CREATE TABLE pgbarge.baselines (slot text PRIMARY KEY, objects text[] NOT NULL, digests text[] NOT NULL);
INSERT INTO pgbarge.baselines SELECT slot, objects, digests FROM live.baselines;
