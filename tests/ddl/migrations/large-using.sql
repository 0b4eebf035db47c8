-- Large tables get values that a plain cast does not give, cannot give, and that only then are unique.

-- schema
CREATE TABLE a (id int PRIMARY KEY, n int, pad text);
CREATE TABLE b (id int PRIMARY KEY, n text, pad text);
CREATE TABLE c (id int PRIMARY KEY, n int, pad text);

-- before
INSERT INTO a SELECT g, g, repeat(md5(g::text), 30) FROM generate_series(1, 10000) g;
INSERT INTO b SELECT id, 'n' || n, pad FROM a;
INSERT INTO c SELECT id, 0, pad FROM a;

-- changes
ALTER TABLE a ALTER id TYPE bigint USING id + 20000;
INSERT INTO a VALUES (1, 1, '');
ALTER TABLE b ALTER n TYPE int USING substr(n, 2)::int;
ALTER TABLE c ALTER n TYPE bigint USING id;
CREATE UNIQUE INDEX ON c (n);
CREATE TABLE d AS SELECT * FROM b;
DELETE FROM d WHERE id < 10;
