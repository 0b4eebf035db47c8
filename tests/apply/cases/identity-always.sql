-- Guards against: The replayed UPDATE assigned a GENERATED ALWAYS identity column,
-- which the server forbids.
-- Right: ticket is (1,aa), (3,c), (4,b); stamp is (p,1,1), (q,3,0).

-- schema
CREATE TABLE ticket (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, topic text);
CREATE TABLE stamp (k text PRIMARY KEY, serial_no int GENERATED ALWAYS AS IDENTITY, n int);

-- before
INSERT INTO ticket (topic) VALUES ('a'), ('b');
INSERT INTO stamp (k, n) VALUES ('p', 0), ('q', 0);

-- changes
INSERT INTO ticket (topic) VALUES ('c');
UPDATE ticket SET topic = 'aa' WHERE id = 1;
UPDATE ticket SET id = DEFAULT WHERE id = 2;
UPDATE stamp SET n = 1 WHERE k = 'p';
UPDATE stamp SET serial_no = DEFAULT WHERE k = 'q';
