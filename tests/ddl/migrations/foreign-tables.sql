-- A wrapper, a server, a mapping and a foreign table are carried by their statements' text.

-- schema
CREATE TABLE anchor (id int PRIMARY KEY);

-- changes
CREATE FOREIGN DATA WRAPPER nothing;
CREATE SERVER far FOREIGN DATA WRAPPER nothing OPTIONS (place 'x');
CREATE USER MAPPING FOR PUBLIC SERVER far;
CREATE FOREIGN TABLE remote (id int) SERVER far;
ALTER FOREIGN TABLE remote ADD COLUMN more text;
COMMENT ON FOREIGN TABLE remote IS 'r';
COMMENT ON SERVER far IS 's';
GRANT SELECT ON remote TO pg_monitor;
ALTER SERVER far OPTIONS (SET place 'y');
CREATE COLLATION one FROM "C";
ALTER COLLATION one RENAME TO two;
DROP COLLATION two;
CREATE AGGREGATE total(int) (SFUNC = int4pl, STYPE = int);
GRANT EXECUTE ON FUNCTION total TO pg_monitor;
ALTER AGGREGATE total(int) RENAME TO whole;
DROP AGGREGATE whole(int);
CREATE CAST (money AS bool) WITH INOUT;
DROP CAST (money AS bool);
DROP USER MAPPING FOR PUBLIC SERVER far;
INSERT INTO anchor VALUES (1);
