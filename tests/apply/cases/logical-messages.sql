-- Guards against: A logical message outside any transaction broke the parser.
-- Right: note holds 1, 2 and 3.

-- schema
CREATE TABLE note (id int PRIMARY KEY);

-- changes
SELECT pg_logical_emit_message(false, 'heartbeat', '');
INSERT INTO note VALUES (1);
BEGIN;
INSERT INTO note VALUES (2);
SELECT pg_logical_emit_message(true, 'app', '\x00ff'::bytea), pg_logical_emit_message(false, 'pgbarge', 'not ours');
INSERT INTO note VALUES (3);
COMMIT;
SELECT pg_logical_emit_message(true, 'app', 'alone');
