-- Guards against: Rows stopped matching after a table's replica identity was changed.
-- Right: sensor is (1,a,111), (4,d,0).

-- schema
CREATE TABLE sensor (id int PRIMARY KEY, code text NOT NULL UNIQUE, level int);

-- before
INSERT INTO sensor VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0);

-- changes
BEGIN;
UPDATE sensor SET level = level + 1;
ALTER TABLE sensor REPLICA IDENTITY FULL;
UPDATE sensor SET level = level + 10;
DELETE FROM sensor WHERE id = 2;
COMMIT;
ALTER TABLE sensor REPLICA IDENTITY DEFAULT;
UPDATE sensor SET level = level + 100;
DELETE FROM sensor WHERE id = 3;
INSERT INTO sensor VALUES (4, 'd', 0);
