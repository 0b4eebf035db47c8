-- Guards against: A partition's tuples were decoded by position with the parent's
-- layout, although the partition ordered its columns differently.
-- Right: four rows, each with `fare = 100 * km`; three are in trip_2.

-- schema
CREATE TABLE trip (id int, zone int, km int, fare int, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
CREATE TABLE trip_1 PARTITION OF trip FOR VALUES IN (1);
CREATE TABLE trip_2 (fare int, junk text, km int, zone int NOT NULL, id int NOT NULL);
ALTER TABLE trip_2 DROP COLUMN junk;
ALTER TABLE trip ATTACH PARTITION trip_2 FOR VALUES IN (2);

-- before
INSERT INTO trip VALUES (10,1,7,700), (20,2,8,800);

-- changes
INSERT INTO trip VALUES (30,2,9,900), (40,1,6,600);
UPDATE trip SET zone = 2 WHERE id = 10;
UPDATE trip SET km = km + 1, fare = fare + 100;
