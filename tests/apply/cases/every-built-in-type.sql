-- One column of each built-in type that has a binary form, in a table that is matched by whole rows.
-- Right: identical text, for rows written by COPY and by single statements.

-- schema
CREATE TABLE everything (
  n int, b bool, by bytea, ch "char", nm name, i2 int2, i8 int8, t text, o oid, td tid, x xid, x8 xid8,
  c cid, j json, jb jsonb, jp jsonpath, xm xml, pt point, ls lseg, pa path, bx box, pg polygon, ln line,
  ci circle, f4 float4, f8 float8, mo money, m6 macaddr, m8 macaddr8, ip inet, cd cidr, bp char(5),
  vc varchar(9), d date, tm time(2), ts timestamp, tz timestamptz, iv interval, tt timetz, bi bit(3),
  vb varbit, nu numeric(8,3), u uuid, l pg_lsn, tv tsvector, tq tsquery, sn pg_snapshot, r numrange,
  mr datemultirange, a int[][], ta text[], v2 int2vector, ov oidvector);
ALTER TABLE everything REPLICA IDENTITY FULL;

-- changes
INSERT INTO everything
SELECT n, true, '\x00ff5c0a', 'q', 'näme', -32768, -9223372036854775808, E'tab\t nl\n cr\r \\N \\. 😀',
  4000000000, '(1,2)', '7', '8', '9', '{"a":  1, "a": 2}', '{"b": [1.50]}', '$.a[*] ? (@ > 1)',
  'text <a>é</a>', '(1,2)', '[(0,0),(1,1)]', '((0,0),(1,1),(2,0))', '((1,1),(0,0))',
  '((0,0),(1,1),(2,0))', '{1,2,3}', '<(0,0),1>', 1.17549435e-38, '-0', '-12.34', '08:00:2b:01:02:03',
  '08:00:2b:01:02:03:04:05', '::1/64', '10.1/16', 'ab', '', '4713-01-01 BC', '24:00', 'infinity',
  '2031-03-30 01:30+02', '-1 year 2 days -00:00:00.000003', '01:02+14', B'010', B'', 1.5,
  'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'FF/1', 'a:1B b', 'a <-> !b', '10:20:12', '(1.0,2.00]',
  '{[2030-01-01,2030-02-01)}', '[0:1][2:3]={{1,2},{3,NULL}}', '{"",NULL,"NULL"}', '1 2', '3 4'
FROM generate_series(1, 1200) n;
INSERT INTO everything (n) SELECT generate_series(2001, 2020);
UPDATE everything SET n = -n WHERE n IN (1, 2001);
DELETE FROM everything WHERE n IN (2, 2002);
INSERT INTO everything SELECT * FROM everything WHERE n = 3;
