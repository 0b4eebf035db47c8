-- Flyway makes its history table, keyed only afterwards, and reruns a repeatable script for a view and a function.

-- schema
CREATE TABLE ticket (id int PRIMARY KEY, open boolean, title text);

-- before
INSERT INTO ticket VALUES (1, true, 'a');

-- changes
BEGIN;
CREATE TABLE "public"."flyway_schema_history" ("installed_rank" INT NOT NULL, "script" VARCHAR(1000) NOT NULL,
    "installed_on" TIMESTAMP NOT NULL DEFAULT now(), "success" BOOLEAN NOT NULL);
INSERT INTO flyway_schema_history VALUES (1, 'baseline', DEFAULT, true);
ALTER TABLE "public"."flyway_schema_history" ADD CONSTRAINT "flyway_schema_history_pk" PRIMARY KEY ("installed_rank");
CREATE INDEX "flyway_schema_history_s_idx" ON "public"."flyway_schema_history" ("success");
COMMIT;
BEGIN;
CREATE OR REPLACE VIEW open_ticket AS SELECT id FROM ticket WHERE open;
CREATE OR REPLACE FUNCTION open_count() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM open_ticket';
INSERT INTO flyway_schema_history VALUES (2, 'R__views.sql', DEFAULT, false);
COMMIT;
BEGIN;
CREATE OR REPLACE VIEW open_ticket AS SELECT id, title FROM ticket WHERE open WITH LOCAL CHECK OPTION;
CREATE OR REPLACE FUNCTION open_count() RETURNS bigint LANGUAGE sql STABLE RETURN (SELECT count(title) FROM open_ticket);
UPDATE flyway_schema_history SET success = true;
COMMIT;
