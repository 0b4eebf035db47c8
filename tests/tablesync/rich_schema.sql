-- One of most kinds of object, with rows. Roles owner_role and reader_role exist.
CREATE EXTENSION citext;
CREATE SCHEMA "Odd ""Schema" AUTHORIZATION owner_role;
COMMENT ON SCHEMA "Odd ""Schema" IS 'a back\slash; and ''quotes'' too';
GRANT USAGE ON SCHEMA "Odd ""Schema" TO reader_role;
GRANT CREATE ON SCHEMA public TO reader_role;
ALTER DEFAULT PRIVILEGES FOR ROLE owner_role GRANT SELECT ON TABLES TO reader_role;

COMMENT ON SCHEMA public IS 'ours';
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER afar FOREIGN DATA WRAPPER nowhere;
CREATE USER MAPPING FOR reader_role SERVER afar OPTIONS (login 'x');
CREATE FOREIGN TABLE distant (id int) SERVER afar;

CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TYPE pair AS (a int, m mood);
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE COLLATION plain FROM "C";
CREATE SEQUENCE ticket START 100;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
CREATE FUNCTION fourfold(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT twice(twice($1))';
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
-- Name: decoy; Type: TABLE; Schema: public; Owner: nobody
BEGIN NEW.note := 'touched'; RETURN NEW; END $$;
CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int);
CREATE OPERATOR ### (function = twice, rightarg = int);
REVOKE ALL ON FUNCTION twice FROM PUBLIC;
ALTER FUNCTION fourfold OWNER TO owner_role;

CREATE TABLE person (
    id serial PRIMARY KEY, email citext UNIQUE, age positive, p pair, s span,
    note text COLLATE plain DEFAULT 'new', ticket int DEFAULT nextval('ticket'),
    double int GENERATED ALWAYS AS (twice(id)) STORED) WITH (fillfactor = 90);
INSERT INTO person (email, age, p, s) VALUES ('A@b', 1, (1, 'high'), '[1,2)'), ('c@d', 2, NULL, NULL);
CREATE INDEX person_fourfold ON person (fourfold(id)) WHERE age > 1;
COMMENT ON INDEX person_fourfold IS 'needs the search path';
CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON person FOR EACH ROW EXECUTE FUNCTION touch();
CREATE STATISTICS person_stats ON id, age FROM person;
ALTER TABLE person ADD CONSTRAINT adult CHECK (age > 17) NOT VALID;
ALTER TABLE person ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON person TO reader_role USING (id = 1);
GRANT SELECT (id), UPDATE ON person TO reader_role;
COMMENT ON COLUMN person.age IS 'in years';

CREATE TABLE "Odd ""Schema"."a.b" (
    id int GENERATED ALWAYS AS IDENTITY, person int NOT NULL REFERENCES person ON DELETE CASCADE,
    r int4range, EXCLUDE USING gist (r WITH &&));
CREATE UNIQUE INDEX by_id ON "Odd ""Schema"."a.b" (id);
ALTER TABLE "Odd ""Schema"."a.b" REPLICA IDENTITY USING INDEX by_id, OWNER TO owner_role;
COMMENT ON CONSTRAINT "a.b_person_fkey" ON "Odd ""Schema"."a.b" IS 'comes last';
INSERT INTO "Odd ""Schema"."a.b" (person, r) VALUES (1, '[1,5)');

CREATE TABLE event (day int, id int, person int REFERENCES person, PRIMARY KEY (day, id))
    PARTITION BY RANGE (day);
CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
CREATE TABLE event_low_0 PARTITION OF event_low FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE event_rest PARTITION OF event DEFAULT;
CREATE INDEX event_person ON event (person);
INSERT INTO event SELECT g, g, 1 FROM generate_series(1, 30) g;

CREATE TABLE base (id int PRIMARY KEY);
CREATE TABLE derived (more text, PRIMARY KEY (id)) INHERITS (base);
INSERT INTO base VALUES (1);
INSERT INTO derived VALUES (1, 'x');
CREATE UNLOGGED TABLE scratch (id int);
CREATE TABLE no_columns ();
ALTER TABLE no_columns REPLICA IDENTITY FULL;
INSERT INTO no_columns DEFAULT VALUES;

CREATE VIEW by_key AS SELECT id, age, count(*) FROM person GROUP BY id;
CREATE RULE no_delete AS ON DELETE TO by_key DO INSTEAD NOTHING;
GRANT SELECT ON by_key TO reader_role;
CREATE MATERIALIZED VIEW ages AS SELECT age FROM by_key;
CREATE INDEX ages_age ON ages (age);
