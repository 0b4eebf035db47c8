-- Guards against: Keeping only the last change per key discarded the insert that held
-- the large value, and the surviving update did not carry it.
-- Right: all rows have rev 1; row 1 has both new values; only row 2's body is NULL; rows 3 and 4
-- keep theirs.

-- schema
CREATE TABLE draft (id int PRIMARY KEY, rev int, body text, notes text);
ALTER TABLE draft ALTER body SET STORAGE EXTERNAL, ALTER notes SET STORAGE EXTERNAL;

-- before
INSERT INTO draft SELECT g, 0, repeat('b',9000), repeat('n',9000) FROM generate_series(1,3) g;

-- changes
BEGIN;
INSERT INTO draft VALUES (4, 0, repeat('x',9000), repeat('y',9000));
UPDATE draft SET body = repeat('B',9000) WHERE id = 1;
UPDATE draft SET notes = repeat('N',9000) WHERE id = 1;
UPDATE draft SET body = NULL WHERE id = 2;
UPDATE draft SET rev = rev + 1;
COMMIT;
