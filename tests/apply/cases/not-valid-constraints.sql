-- Guards against: A NOT VALID constraint was created before the load, and refused the
-- older rows that it exempts.
-- Right: stock is (1,-4,9), (2,6,1), (3,1,1).

-- schema
CREATE TABLE shelf (id int PRIMARY KEY);
CREATE TABLE stock (id int PRIMARY KEY, units int, shelf int);

-- before
INSERT INTO shelf VALUES (1);
INSERT INTO stock VALUES (1, -4, 9), (2, 5, 1);
ALTER TABLE stock ADD CHECK (units >= 0) NOT VALID, ADD FOREIGN KEY (shelf) REFERENCES shelf NOT VALID;

-- changes
INSERT INTO stock VALUES (3, 1, 1);
UPDATE stock SET units = 6 WHERE id = 2;
