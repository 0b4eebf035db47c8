-- Guards against: Merged deletes on a two-column key became one long list of row
-- values, which overflowed the target's stack at roughly ten thousand keys.
-- Right: 40,000 rows remain, all with odd `hall + num`.

-- schema
CREATE TABLE seat (hall int, num int, holder text, PRIMARY KEY (hall, num));

-- before
INSERT INTO seat SELECT g / 200, g % 200, 'h' || g FROM generate_series(0, 79999) g;

-- changes
DELETE FROM seat WHERE (hall + num) % 2 = 0;
