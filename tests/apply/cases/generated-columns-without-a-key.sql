-- Whole-row matching beside generated, identity and unchanged TOAST columns.
-- Right: serial numbers 1 and 4, with n = 10 and 2, and their large values intact.

-- schema
CREATE TABLE gauge (serial_no int GENERATED ALWAYS AS IDENTITY, n int,
                    twice int GENERATED ALWAYS AS (2 * n) STORED, body text);
ALTER TABLE gauge REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;

-- before
INSERT INTO gauge (n, body) SELECT g, repeat(g::text, 9000) FROM generate_series(1, 3) g;

-- changes
UPDATE gauge SET n = 10 WHERE n = 1;
UPDATE gauge SET serial_no = DEFAULT WHERE n = 2;
DELETE FROM gauge WHERE n = 3;
