-- Domains and composite types are made and altered while tables hold their values.

-- schema
CREATE TABLE site (id int PRIMARY KEY);

-- before
INSERT INTO site VALUES (1);

-- changes
CREATE DOMAIN zip AS text COLLATE "C" DEFAULT '00000' NOT NULL CONSTRAINT five CHECK (length(VALUE) = 5);
CREATE TYPE address AS (street text, number int);
ALTER TABLE site ADD COLUMN zip zip, ADD COLUMN address address, ADD COLUMN shape box DEFAULT '(1,1),(0,0)';
INSERT INTO site VALUES (2, '12345', ('Main', 1)), (3, '54321', (NULL, NULL));
ALTER TYPE address ADD ATTRIBUTE floor int;
ALTER TYPE address RENAME ATTRIBUTE number TO house;
INSERT INTO site VALUES (4, '11111', ('Side', 2, 3));
ALTER TYPE address DROP ATTRIBUTE street;
ALTER DOMAIN zip DROP CONSTRAINT five;
ALTER DOMAIN zip ADD CONSTRAINT short CHECK (length(VALUE) < 3) NOT VALID;
ALTER DOMAIN zip DROP CONSTRAINT short;
ALTER DOMAIN zip ADD CONSTRAINT digits CHECK (VALUE ~ '^\d+$') NOT VALID;
ALTER DOMAIN zip VALIDATE CONSTRAINT digits;
ALTER DOMAIN zip RENAME CONSTRAINT digits TO numeric_only;
ALTER DOMAIN zip DROP NOT NULL;
ALTER DOMAIN zip SET DEFAULT '1';
ALTER DOMAIN zip RENAME TO postcode;
ALTER TYPE address RENAME TO place;
COMMENT ON DOMAIN postcode IS 'a';
COMMENT ON COLUMN place.house IS 'b';
COMMENT ON CONSTRAINT numeric_only ON DOMAIN postcode IS 'c';
GRANT USAGE ON TYPE place TO pg_monitor;
ALTER TABLE site ADD COLUMN luck float8 DEFAULT random();
INSERT INTO site (id, address) VALUES (5, (9, 9));
CREATE TYPE pair AS (a int, b text);
ALTER TYPE pair ALTER ATTRIBUTE a TYPE bigint;
DROP DOMAIN postcode CASCADE;
UPDATE site SET luck = 0 WHERE id = 1;
