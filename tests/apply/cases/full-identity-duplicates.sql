-- Guards against: Identical rows in a keyless table had no usable identity, so copies
-- collapsed and updates and deletes left stale rows.
-- Right: three rows of (red,2) and one of (red,3).

-- schema
CREATE TABLE tally (colour text, n int);
ALTER TABLE tally REPLICA IDENTITY FULL;

-- before
INSERT INTO tally SELECT 'red', 1 FROM generate_series(1, 5);

-- changes
BEGIN;
INSERT INTO tally VALUES ('red',1), ('red',1);
DELETE FROM tally WHERE ctid IN (SELECT ctid FROM tally LIMIT 3);
UPDATE tally SET n = 2 WHERE ctid IN (SELECT ctid FROM tally LIMIT 1);
UPDATE tally SET n = n + 1;
COMMIT;
