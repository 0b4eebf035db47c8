-- Guards against: A batch ran all deletes before all writes, so a row inserted and
-- then deleted survived.
-- Right: exactly (new,2,2), (old,1,3), (x,yz,4).

-- schema
CREATE TABLE flag (a text, b text, v int, PRIMARY KEY (a, b));

-- before
INSERT INTO flag VALUES ('old','1',0), ('old','2',0), ('xy','z',0);

-- changes
BEGIN;
INSERT INTO flag VALUES ('new','1',1);  DELETE FROM flag WHERE a = 'new' AND b = '1';
INSERT INTO flag VALUES ('new','2',1);  DELETE FROM flag WHERE a = 'new' AND b = '2';
INSERT INTO flag VALUES ('new','2',2);
DELETE FROM flag WHERE a = 'old';
INSERT INTO flag VALUES ('old','1',3), ('old','2',3);
DELETE FROM flag WHERE a = 'old' AND b = '2';
DELETE FROM flag WHERE a = 'xy';        INSERT INTO flag VALUES ('x','yz',4);
COMMIT;
