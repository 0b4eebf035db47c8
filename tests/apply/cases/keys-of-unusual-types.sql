-- Keys whose equality operator is not the obvious one, and a key that is stored out of line.
-- Right: each table keeps one row, with v = 1.

-- schema
CREATE SCHEMA extra;
CREATE EXTENSION ltree SCHEMA extra;
CREATE TYPE mood AS ENUM ('up', 'down');
CREATE DOMAIN strict_mood AS mood NOT NULL;
CREATE TYPE spot AS (x int, y text);
CREATE TABLE by_domain (k strict_mood PRIMARY KEY, v int);
CREATE TABLE by_extension (k extra.ltree PRIMARY KEY, v int);
CREATE TABLE by_several (s spot, a int[], c char(3), v int, PRIMARY KEY (s, a, c));
CREATE TABLE by_toast (k text PRIMARY KEY, v int);
ALTER TABLE by_toast ALTER k SET STORAGE EXTERNAL;

-- before
INSERT INTO by_domain VALUES ('up', 0), ('down', 5);
INSERT INTO by_extension VALUES ('a.b', 0), ('a.c', 5);
INSERT INTO by_several VALUES ('(1,)', '{1}', 'ab', 0), ('(1,)', '{1}', 'a', 5);
INSERT INTO by_toast VALUES (repeat('a', 2500), 0), (repeat('b', 2500), 5);

-- changes
UPDATE by_domain SET v = v + 1;     DELETE FROM by_domain WHERE v = 6;
UPDATE by_extension SET v = v + 1;  DELETE FROM by_extension WHERE v = 6;
UPDATE by_several SET v = v + 1;    DELETE FROM by_several WHERE v = 6;
UPDATE by_toast SET v = v + 1;      DELETE FROM by_toast WHERE v = 6;
