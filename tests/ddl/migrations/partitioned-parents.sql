-- A parent of two levels gets columns, keys, indexes and a trigger, and is rewritten, renamed and referenced.

-- schema
CREATE TABLE tenant (id int PRIMARY KEY);

-- before
INSERT INTO tenant VALUES (1), (2);

-- changes
CREATE TABLE m (tenant int NOT NULL, id int NOT NULL, v int) PARTITION BY LIST (tenant);
CREATE TABLE m1 PARTITION OF m FOR VALUES IN (1);
CREATE TABLE m2 PARTITION OF m (v DEFAULT 9) FOR VALUES IN (2) PARTITION BY HASH (id);
CREATE TABLE m2a PARTITION OF m2 FOR VALUES WITH (MODULUS 2, REMAINDER 0) WITH (fillfactor = 50);
CREATE TABLE m2b PARTITION OF m2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO m SELECT 1 + g % 2, g, g FROM generate_series(1, 20) g;
UPDATE m SET v = v + 1;
ALTER TABLE m ADD PRIMARY KEY (tenant, id), ADD FOREIGN KEY (tenant) REFERENCES tenant, ADD CHECK (v > 0);
CREATE INDEX ON m (v);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER pass BEFORE INSERT ON m FOR EACH ROW EXECUTE FUNCTION pass();
ALTER TABLE m2a DISABLE TRIGGER pass;
CREATE TABLE note (tenant int, id int, FOREIGN KEY (tenant, id) REFERENCES m);
INSERT INTO note VALUES (1, 2);
ALTER TABLE m ALTER v TYPE bigint USING v * 2, ADD token uuid DEFAULT gen_random_uuid();
ALTER TABLE m RENAME v TO amount;
ALTER TABLE m ALTER amount SET NOT NULL;
ALTER TABLE m RENAME TO metric;
CREATE TABLE m_rest PARTITION OF metric DEFAULT;
CREATE INDEX by_token ON ONLY metric (token);
CREATE INDEX m1_token ON m1 (token);
ALTER INDEX by_token ATTACH PARTITION m1_token;
DROP INDEX by_token;
ALTER TABLE metric DROP COLUMN token;
ALTER TABLE metric DETACH PARTITION m2;
DELETE FROM m2 WHERE id = 1;
ALTER TABLE metric ATTACH PARTITION m2 FOR VALUES IN (2);
UPDATE metric SET amount = amount + 1;
