-- Guards against: The COPY column list named a generated column.
-- Right: areas are 20 and 40.

-- schema
CREATE TABLE plank (id int PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * h) STORED, h int);

-- before
INSERT INTO plank (id, w, h) VALUES (1, 2, 3);

-- changes
INSERT INTO plank (id, w, h) VALUES (2, 4, 5);
UPDATE plank SET h = 10;
