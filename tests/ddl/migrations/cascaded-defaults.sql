-- CASCADE takes a column's default away, and the column then gets another.

-- schema
CREATE SEQUENCE ids;
CREATE FUNCTION label() RETURNS text RETURN 'x';
CREATE TABLE item (id int PRIMARY KEY DEFAULT nextval('ids'), name text DEFAULT label());

-- before
INSERT INTO item DEFAULT VALUES;

-- changes
DROP SEQUENCE ids CASCADE;
DROP FUNCTION label CASCADE;
ALTER TABLE item ALTER id SET DEFAULT 7, ALTER name SET DEFAULT 'y';
INSERT INTO item DEFAULT VALUES;
ALTER TABLE item ALTER name DROP DEFAULT;
