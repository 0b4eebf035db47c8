-- Guards against: Key discovery took every column of the index, including the INCLUDE
-- payload.
-- Right: covered is (1,2,c); badge is (10,p,0), (2,qq,0).

-- schema
CREATE TABLE covered (x int, y int, extra text, PRIMARY KEY (y, x) INCLUDE (extra));
CREATE TABLE badge (id int PRIMARY KEY, code text NOT NULL, n int);
CREATE UNIQUE INDEX badge_code ON badge (code);
ALTER TABLE badge REPLICA IDENTITY USING INDEX badge_code;

-- before
INSERT INTO covered VALUES (1,2,'a'), (2,1,'b');
INSERT INTO badge VALUES (1,'p',0), (2,'q',0), (3,'r',0);

-- changes
UPDATE covered SET extra = 'c' WHERE x = 1;
DELETE FROM covered WHERE x = 2;
UPDATE badge SET id = 10 WHERE code = 'p';
UPDATE badge SET code = 'qq' WHERE id = 2;
DELETE FROM badge WHERE id = 3;
