-- Guards against: An update that changed the key was written under the new key only,
-- leaving the old row behind.
-- Right: (1,b), (2,a), (4,d), (30,c); each large value follows its label.

-- schema
CREATE TABLE parcel (id int PRIMARY KEY, label text, scan text);
ALTER TABLE parcel ALTER scan SET STORAGE EXTERNAL;

-- before
INSERT INTO parcel VALUES (1,'a',repeat('a',9000)), (2,'b',repeat('b',9000)), (3,'c',repeat('c',9000));

-- changes
BEGIN;
UPDATE parcel SET id = 99 WHERE id = 1;
UPDATE parcel SET id = 1 WHERE id = 2;
UPDATE parcel SET id = 2 WHERE id = 99;
UPDATE parcel SET id = 30 WHERE id = 3;
INSERT INTO parcel VALUES (3, 'd', 'small');
UPDATE parcel SET id = 4 WHERE id = 3;
COMMIT;
