CREATE SCHEMA pgbarge;

CREATE TABLE pgbarge.version (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version integer NOT NULL);
INSERT INTO pgbarge.version (version) VALUES (1);

CREATE TABLE pgbarge.replications (
    slot text PRIMARY KEY, source_system_id text NOT NULL, source_database_oid oid NOT NULL,
    publication text NOT NULL, publication_oid oid, owns_publication boolean NOT NULL,
    owns_slot boolean NOT NULL, created_at timestamptz NOT NULL DEFAULT now());
INSERT INTO pgbarge.replications
SELECT 'pgbarge', source_system_id, source_database_oid, 'pgbarge', publication_oid, true, true
FROM live.replications;

CREATE TABLE pgbarge.progress (
    slot text PRIMARY KEY, lsn pg_lsn NOT NULL, updated_at timestamptz NOT NULL DEFAULT now());
INSERT INTO pgbarge.progress SELECT 'pgbarge', lsn FROM live.progress;

CREATE TABLE pgbarge.conflicts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, slot text NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(), kind text NOT NULL, table_schema text NOT NULL,
    table_name text NOT NULL, commit_lsn pg_lsn NOT NULL, key json NOT NULL, lost_row json NOT NULL);
INSERT INTO pgbarge.conflicts (slot, kind, table_schema, table_name, commit_lsn, key, lost_row)
VALUES ('pgbarge', 'delete_missing', 'public', 't', '0/1', '{"id" : "7"}', '{"id" : "7"}');
