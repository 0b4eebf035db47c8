-- Guards against: Doubles were printed again with six decimals on their way to the
-- target.
-- Right: four rows with identical text, including the sign of zero and trailing zeros.

-- schema
CREATE TABLE figure (id bigint PRIMARY KEY, d float8, r float4, n numeric, m money, j jsonb);

-- before
INSERT INTO figure VALUES (1, 0.1::float8 + 0.2::float8, 'NaN', 1e-40, '90071992547409.93', '[9007199254740993]');

-- changes
INSERT INTO figure VALUES
  (9007199254740992, '-0', '-Infinity', 'NaN', '-0.01', '1.10'),
  (9007199254740993, '5e-324', '1e-45', 'Infinity', '90071992547409.93', '[9007199254740993]'),
  (2, 'NaN', 0.1, 123456789012345678901234567890.000000000100, NULL, NULL);
UPDATE figure SET d = 1::float8 / 3 WHERE id = 1;
DELETE FROM figure WHERE id = 9007199254740992;
INSERT INTO figure (id, d, n) VALUES (3, '-0', 'NaN');
