-- Guards against: One MERGE per batch handled different keys in no fixed order, so a
-- row could claim a unique value before its previous holder was deleted.
-- Right: locker is (1,b), (2,a), (4,c); positions are 2 to 6.
-- Falls back, as the net changes swap two tags.

-- schema
CREATE TABLE locker (id int PRIMARY KEY, tag text NOT NULL UNIQUE);
CREATE TABLE queue_pos (id int PRIMARY KEY, pos int, UNIQUE (pos) DEFERRABLE INITIALLY DEFERRED);

-- before
INSERT INTO locker VALUES (1,'a'), (2,'b'), (3,'c');
INSERT INTO queue_pos SELECT g, g FROM generate_series(1, 5) g;

-- changes
BEGIN;
DELETE FROM locker WHERE id = 3;
INSERT INTO locker VALUES (4, 'c');
UPDATE locker SET tag = 'parked' WHERE id = 1;
UPDATE locker SET tag = 'a' WHERE id = 2;
UPDATE locker SET tag = 'b' WHERE id = 1;
UPDATE queue_pos SET pos = pos + 1;
COMMIT;
