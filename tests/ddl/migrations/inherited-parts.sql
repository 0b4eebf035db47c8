-- A parent drops a column only from itself, is rewritten with its children, and has a child of two parents.

-- schema
CREATE TABLE animal (id int, legs int, name text, CHECK (legs >= 0));
ALTER TABLE animal REPLICA IDENTITY FULL;
CREATE TABLE pet (owner text);
ALTER TABLE pet REPLICA IDENTITY FULL;

-- changes
CREATE TABLE dog (name text NOT NULL, tricks int DEFAULT 1) INHERITS (animal, pet);
INSERT INTO dog VALUES (1, 4, 'Rex', 'Ann');
INSERT INTO animal VALUES (2, 2, 'Tweety');
ALTER TABLE animal ALTER legs TYPE bigint USING legs * 2;
ALTER TABLE animal RENAME legs TO feet;
ALTER TABLE animal ALTER id SET NOT NULL, ALTER feet SET DEFAULT 4;
ALTER TABLE ONLY pet DROP COLUMN owner;
ALTER TABLE animal DROP COLUMN name;
ALTER TABLE animal RENAME CONSTRAINT animal_legs_check TO sane;
ALTER TABLE ONLY animal DROP CONSTRAINT sane;
UPDATE animal SET feet = 1;
