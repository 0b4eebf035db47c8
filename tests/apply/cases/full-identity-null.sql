-- Guards against: The old row was matched with plain equality, so any NULL made the
-- update silently touch nothing.
-- Right: (n,5,NULL), and the `s` row whose `p::text` is `(,)`.

-- schema
CREATE TYPE pair AS (x int, y int);
CREATE TABLE probe (site text, level int, p pair);
ALTER TABLE probe REPLICA IDENTITY FULL;

-- before
INSERT INTO probe VALUES ('n', NULL, NULL), (NULL, NULL, NULL),
                         ('s', 1, ROW(NULL,NULL)::pair), ('s', 1, NULL);

-- changes
UPDATE probe SET level = 5 WHERE site = 'n';
DELETE FROM probe WHERE site IS NULL;
DELETE FROM probe WHERE site = 's' AND p::text IS NULL;
