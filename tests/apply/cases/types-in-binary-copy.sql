-- Guards against: The text form of an enum array was written into a binary COPY
-- stream, and the server read it as an array header.
-- Right: identical text. `by_oid` shows the same names, not the source's numbers.

-- schema
CREATE TYPE hue AS ENUM ('red', 'dark, "blue"');
CREATE DOMAIN pct AS int CHECK (VALUE BETWEEN 0 AND 100);
CREATE TYPE swatch AS (h hue, p pct);
CREATE TABLE mixed (id int PRIMARY KEY, hs hue[], ps pct[], ss swatch[], r tstzrange,
                    mr int4multirange, v tsvector, tz timetz, bits varbit);
CREATE TABLE no_send (id int PRIMARY KEY, acl aclitem[]);
CREATE TABLE by_oid (id int PRIMARY KEY, rel regclass, typ regtype);

-- before
INSERT INTO mixed VALUES (1, enum_range(NULL::hue), '{1,NULL}', ARRAY[ROW('red',5)::swatch],
                          '[2031-01-01 00:00+00,)', '{[1,3),[7,9)}', 'oak:1A elm:2', '08:00+05:45', B'101');
INSERT INTO no_send VALUES (1, '{=r/pg_monitor}');
INSERT INTO by_oid VALUES (1, 'mixed', 'hue');

-- changes
INSERT INTO mixed SELECT 2, hs, ps, ss, r, mr, v, tz, bits FROM mixed;
INSERT INTO no_send VALUES (2, '{=w/pg_monitor}');
INSERT INTO by_oid VALUES (2, 'no_send', 'swatch');
UPDATE mixed SET r = 'empty', hs = '{}' WHERE id = 1;
