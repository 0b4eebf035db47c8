-- Guards against: Truncation always used ONLY, which the server rejects when the
-- target table is partitioned.
-- Right: one shelf and book 1 only.
-- The stream lists only the partitions, but the foreign key belongs to their root.

-- schema
CREATE TABLE shelf (id int PRIMARY KEY);
CREATE TABLE book (id int PRIMARY KEY, shelf int REFERENCES shelf) PARTITION BY HASH (id);
CREATE TABLE book_0 PARTITION OF book FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE book_1 PARTITION OF book FOR VALUES WITH (MODULUS 2, REMAINDER 1);

-- before
INSERT INTO shelf VALUES (1);
INSERT INTO book SELECT g, 1 FROM generate_series(1, 10) g;

-- changes
BEGIN;
INSERT INTO book VALUES (11, 1);
TRUNCATE shelf CASCADE;
INSERT INTO shelf VALUES (1);
INSERT INTO book VALUES (1, 1);
COMMIT;
