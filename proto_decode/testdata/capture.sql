-- Makes messages.txt: every message of protocol 4, as hex, one on each line. It was captured from
-- PostgreSQL 18.6, with wal_level = logical and max_prepared_transactions = 1, by
--   psql -XqAt -f capture.sql EMPTY_DATABASE > messages.txt
\o /dev/null
CREATE TYPE mood AS ENUM ('up');
CREATE TABLE keyed (id int PRIMARY KEY, m mood, body varchar(5000), acl aclitem);
ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
INSERT INTO keyed VALUES (1, 'up', repeat('x', 5000), NULL);
CREATE TABLE bag (v text);
ALTER TABLE bag REPLICA IDENTITY FULL;
CREATE PUBLICATION everything FOR ALL TABLES;
SELECT pg_create_logical_replication_slot('capture', 'pgoutput', true, true);

-- Whole transactions.
SELECT pg_replication_origin_create('upstream'), pg_replication_origin_session_setup('upstream');
BEGIN;
SELECT pg_replication_origin_xact_setup('A/B', '2026-01-02 03:04:05.000006+00');
INSERT INTO keyed VALUES (2, 'up', NULL, '=r/pg_monitor');
UPDATE keyed SET m = NULL WHERE id = 1;
UPDATE keyed SET id = 3 WHERE id = 1;
DELETE FROM keyed WHERE id = 3;
INSERT INTO bag VALUES ('old');
UPDATE bag SET v = '';
DELETE FROM bag;
TRUNCATE keyed, bag RESTART IDENTITY;
SELECT pg_logical_emit_message(true, 'app', '\x00ff'::bytea);
COMMIT;
SELECT pg_replication_origin_session_reset();
BEGIN; INSERT INTO bag VALUES ('p'); PREPARE TRANSACTION 'kept'; COMMIT PREPARED 'kept';
BEGIN; INSERT INTO bag VALUES ('q'); PREPARE TRANSACTION 'undone'; ROLLBACK PREPARED 'undone';
\o
\set changes 'SELECT encode(data, \'hex\') FROM pg_logical_slot_get_binary_changes(\'capture\', NULL, NULL, \'proto_version\', \'4\', \'publication_names\', \'everything\', \'binary\', \'on\', \'messages\', \'on\', \'two_phase\', \'on\', \'streaming\', \'parallel\')'
:changes;

-- Streamed ones.
\o /dev/null
SET debug_logical_replication_streaming = immediate;
BEGIN;
INSERT INTO keyed VALUES (4);
UPDATE keyed SET id = 5;
SAVEPOINT s; DELETE FROM keyed; ROLLBACK TO s;
SELECT pg_logical_emit_message(true, 'app', 'streamed');
TRUNCATE bag CASCADE;
COMMIT;
BEGIN; INSERT INTO bag VALUES ('r'); PREPARE TRANSACTION 'streamed'; COMMIT PREPARED 'streamed';
\o
:changes;
