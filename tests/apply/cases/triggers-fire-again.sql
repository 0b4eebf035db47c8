-- Guards against: The apply session was not in replica role, so triggers ran a second
-- time on the target.
-- Right: team is (3,2); player is (1,3); history has four rows.

-- schema
CREATE TABLE team (id int PRIMARY KEY, edits int NOT NULL DEFAULT 0);
CREATE TABLE player (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE);
CREATE TABLE history (id serial PRIMARY KEY, team int);
CREATE FUNCTION note_edit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN NEW.edits := NEW.edits + 1; INSERT INTO public.history (team) VALUES (NEW.id); RETURN NEW; END $$;
CREATE TRIGGER note_edit BEFORE INSERT OR UPDATE ON team FOR EACH ROW EXECUTE FUNCTION note_edit();

-- before
INSERT INTO team (id) VALUES (1), (2);
INSERT INTO player VALUES (1,1), (2,2);

-- changes
INSERT INTO team (id) VALUES (3);
UPDATE player SET team = 3 WHERE id = 1;
DELETE FROM team WHERE id IN (1, 2);
UPDATE team SET id = id;
