-- Rewritten rows break a NOT VALID check, and a large table that others refer to is copied again.

-- schema
CREATE TABLE small (id int PRIMARY KEY, n int);
CREATE TABLE big (id int PRIMARY KEY, n int, pad text, boss int REFERENCES big);
CREATE TABLE child (id int PRIMARY KEY, big_id int REFERENCES big);

-- before
INSERT INTO small VALUES (1, -1);
INSERT INTO big SELECT g, -g, repeat(md5(g::text), 30), nullif(g - 1, 0) FROM generate_series(1, 10000) g;
INSERT INTO child VALUES (1, 1), (2, 2);
ALTER TABLE small ADD CHECK (n > 0) NOT VALID;

-- changes
ALTER TABLE small ADD token uuid DEFAULT gen_random_uuid();
ALTER TABLE big ADD CONSTRAINT positive CHECK (n > 0) NOT VALID;
BEGIN;
ALTER TABLE big ALTER id TYPE bigint, ADD luck float8 NOT NULL DEFAULT random();
CREATE TABLE late_child (big_id int REFERENCES big);
INSERT INTO late_child VALUES (3);
COMMIT;
ALTER TABLE big RENAME TO large;
COMMENT ON CONSTRAINT late_child_big_id_fkey ON late_child IS 'kept';
UPDATE large SET n = 1 WHERE id = 5;
