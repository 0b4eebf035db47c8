CREATE SCHEMA pgbarge;

CREATE TABLE pgbarge.version (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version integer NOT NULL, owns_schema boolean NOT NULL DEFAULT true);
INSERT INTO pgbarge.version (version) VALUES (3);

CREATE TABLE pgbarge.replications (
    slot text PRIMARY KEY, source_system_id text NOT NULL, source_database_oid oid NOT NULL,
    publication text NOT NULL, publication_oid oid, owns_publication boolean NOT NULL,
    owns_slot boolean NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    tables text NOT NULL DEFAULT '', excluded_tables text NOT NULL DEFAULT '',
    source_timeline bigint, source_timeline_start pg_lsn, source_started text);
INSERT INTO pgbarge.replications
SELECT 'pgbarge', source_system_id, source_database_oid, 'pgbarge', publication_oid, true, true,
       now(), '', '', source_timeline, source_timeline_start, source_started
FROM live.replications;

CREATE TABLE pgbarge.progress (
    slot text PRIMARY KEY, lsn pg_lsn NOT NULL, updated_at timestamptz NOT NULL DEFAULT now(),
    skips pg_lsn[] NOT NULL DEFAULT '{}', last_commit_lsn pg_lsn, last_commit_time timestamptz);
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
