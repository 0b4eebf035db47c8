-- Many updates and deletes at once, of rows that do not fit a plain array parameter or a plain join.
-- Right: equal tables, and no fallback.

-- schema
CREATE TYPE suit AS ENUM ('a', 'b');
CREATE DOMAIN card AS suit NOT NULL;
CREATE TYPE spot AS (x int, y text);
CREATE COLLATION v FROM "C";
CREATE TABLE t (v int[], old0 card, ordinal spot, tid box, oid int2vector, commit_lsn text,
                PRIMARY KEY (v, old0, ordinal));
CREATE TABLE v (id text COLLATE v PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, code varchar(9000),
                size int GENERATED ALWAYS AS (length(code)) STORED);
ALTER TABLE v ALTER code SET STORAGE EXTERNAL;
CREATE TABLE wanted (image json, nth numeric, list text[], own card);
ALTER TABLE wanted REPLICA IDENTITY FULL;
CREATE INDEX ON wanted (own, nth);
CREATE TABLE spots (at spot PRIMARY KEY, during tstzrange, n int);

-- before
INSERT INTO t SELECT ARRAY[[g], [0]], 'a', (g, NULL)::spot, '(1,1),(0,0)', '1 2' FROM generate_series(1, 100) g;
INSERT INTO v (id, code) SELECT g, repeat('c', g % 2 * 5000) FROM generate_series(1, 100) g;
INSERT INTO wanted SELECT '{}', nullif(g % 5, 0), ARRAY[g % 2], 'b' FROM generate_series(1, 100) g;
INSERT INTO spots SELECT (g, 'y')::spot, 'empty' FROM generate_series(1, 100) g;

-- changes
BEGIN;
UPDATE t SET tid = '(2,2),(1,1)', oid = '3', commit_lsn = '-' WHERE v[1][1] <= 70;
DELETE FROM t WHERE v[1][1] > 60;
UPDATE v SET n = DEFAULT WHERE id < '3';
UPDATE v SET id = id, code = CASE WHEN id > '7' THEN 'short' ELSE code END;
UPDATE wanted SET nth = nth + 0.0 WHERE ctid IN (SELECT ctid FROM wanted LIMIT 70);
DELETE FROM wanted WHERE ctid IN (SELECT ctid FROM wanted LIMIT 45);
UPDATE spots SET n = 1, during = '[2026-01-01 UTC,)';
DELETE FROM spots WHERE (at).x % 3 = 0;
COMMIT;
