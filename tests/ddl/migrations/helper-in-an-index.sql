-- An index calls a function that finds another by the role's search path.

-- schema
CREATE FUNCTION inner_step(text) RETURNS text LANGUAGE sql IMMUTABLE RETURN lower($1);
CREATE FUNCTION outer_step(text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN inner_step($1); END';
CREATE TABLE word (id int PRIMARY KEY, body text);

-- before
INSERT INTO word VALUES (1, 'A');

-- changes
ALTER TABLE word ADD CHECK (outer_step(body) <> '');
INSERT INTO word VALUES (2, 'B');
