-- The index of a table's replica identity goes, and the application's UPDATE must still work.

-- schema
CREATE TABLE item (id int NOT NULL, v int);
CREATE UNIQUE INDEX by_id ON item (id);
ALTER TABLE item REPLICA IDENTITY USING INDEX by_id;

-- before
INSERT INTO item VALUES (1, 1);

-- changes
DROP INDEX CONCURRENTLY by_id;
UPDATE item SET v = 2;
