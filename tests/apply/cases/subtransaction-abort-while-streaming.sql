-- Guards against: An abort message for one savepoint threw away the whole buffered
-- transaction.
-- Right: 3,001 rows, all `kept`.

-- schema
CREATE TABLE step (id int PRIMARY KEY, tag text);

-- changes
BEGIN;
INSERT INTO step SELECT g, 'kept' FROM generate_series(1, 3000) g;
SAVEPOINT outer_sp;
UPDATE step SET tag = 'undone';
SAVEPOINT inner_sp;
INSERT INTO step SELECT g, 'undone' FROM generate_series(3001, 6000) g;
RELEASE inner_sp;
ROLLBACK TO outer_sp;
INSERT INTO step VALUES (3001, 'kept');
COMMIT;
BEGIN;
DELETE FROM step;
ROLLBACK;
