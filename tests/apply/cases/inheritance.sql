-- A change to a parent must not reach its children's rows.
-- Right: parent holds only (3,c); child holds (1,a) and (2,b).

-- schema
CREATE TABLE parent (id int PRIMARY KEY, v text);
CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);

-- before
INSERT INTO parent VALUES (1, 'a'), (2, 'b');
INSERT INTO child VALUES (1, 'a'), (2, 'b');

-- changes
UPDATE ONLY parent SET v = 'changed' WHERE id = 1;
DELETE FROM ONLY parent WHERE id = 2;
TRUNCATE ONLY parent;
INSERT INTO parent VALUES (3, 'c');
