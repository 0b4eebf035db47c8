-- A keyless table whose stored bytes do not survive the trip: an array that once held a NULL keeps
-- its bitmap. Values that are equal but not the same must still be told apart.
-- Right: ({1,2},1.0,new), and (NULL,1.0,old).

-- schema
CREATE TABLE reading (a int[], n numeric, mark text);
CREATE INDEX ON reading (n);
ALTER TABLE reading REPLICA IDENTITY FULL;

-- before
INSERT INTO reading VALUES ('{1,NULL}', 1.0, 'old'), (NULL, 1.0, 'old'), (NULL, 1.00, 'old'),
                           (NULL, NULL, 'old');
UPDATE reading SET a[2] = 2 WHERE a IS NOT NULL;

-- changes
UPDATE reading SET mark = 'new' WHERE a IS NOT NULL;
DELETE FROM reading WHERE n::text = '1.00' OR n IS NULL;
