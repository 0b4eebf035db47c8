-- Views and routines are renamed, replaced, and dropped with what depends on them.

-- schema
CREATE TABLE item (id int PRIMARY KEY, name varchar(20), price money DEFAULT 1.5);
CREATE VIEW cheap AS SELECT id, name FROM item WHERE name IN ('a', 'b');
CREATE VIEW cheaper AS SELECT id FROM cheap;

-- changes
ALTER TABLE item RENAME name TO title;
ALTER TABLE item RENAME TO product;
CREATE OR REPLACE VIEW cheap AS SELECT id, title AS name, price FROM product;
ALTER VIEW cheap RENAME COLUMN name TO label;
ALTER VIEW cheap ALTER COLUMN label SET DEFAULT 'x';
ALTER VIEW cheap SET (security_barrier);
GRANT SELECT (id) ON cheap TO pg_monitor;
CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER put INSTEAD OF INSERT ON cheap FOR EACH ROW EXECUTE FUNCTION put();
CREATE PROCEDURE tidy(INOUT n int, VARIADIC names text[]) LANGUAGE plpgsql SET search_path = public AS 'BEGIN END';
CREATE FUNCTION label(p product, suffix text DEFAULT '!') RETURNS TABLE (t text) LANGUAGE sql AS 'SELECT p.title || suffix';
ALTER FUNCTION label STABLE SECURITY DEFINER COST 5;
ALTER PROCEDURE tidy RENAME TO clean;
ALTER PROCEDURE clean OWNER TO pg_monitor;
COMMENT ON PROCEDURE clean IS 'c';
ALTER TABLE product RENAME TO ware;
CREATE OR REPLACE FUNCTION label(p ware, suffix text DEFAULT '?') RETURNS TABLE (t text) LANGUAGE sql AS 'SELECT suffix';
CREATE RECURSIVE VIEW counting (n) AS VALUES (1) UNION ALL SELECT n + 1 FROM counting WHERE n < 3;
CREATE SCHEMA shop CREATE TABLE cart (id serial PRIMARY KEY) CREATE VIEW carts AS SELECT * FROM cart GRANT SELECT ON cart TO pg_monitor;
INSERT INTO shop.cart DEFAULT VALUES;
CREATE SCHEMA scratch CREATE TABLE t (id int PRIMARY KEY) CREATE VIEW v AS SELECT * FROM t;
CREATE VIEW outside AS SELECT * FROM scratch.v;
DROP SCHEMA scratch CASCADE;
ALTER TABLE ware DROP COLUMN title CASCADE;
INSERT INTO ware VALUES (1);
