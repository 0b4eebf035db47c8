-- Format 2, first part: locks on any number of keys, and payloads of JSON.

-- Publishers of format 1 take other locks, so those that are open must end first.
LOCK TABLE pgbarge_outbox.event IN SHARE MODE;

DROP FUNCTION pgbarge_outbox.may_lock_key(int4);

-- A row that an open transaction has inserted makes another insert of that hash wait. It is deleted
-- before the commit, so the table is always empty, and no isolation level fails because of it.
CREATE UNLOGGED TABLE pgbarge_outbox.key_lock (hash int8 PRIMARY KEY);

CREATE FUNCTION pgbarge_outbox.delete_key_lock() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off AS $$
BEGIN
  -- An index scan would make SERIALIZABLE publishers conflict.
  DELETE FROM pgbarge_outbox.key_lock WHERE ctid = NEW.ctid;
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON pgbarge_outbox.key_lock
  INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pgbarge_outbox.delete_key_lock();
ALTER TABLE pgbarge_outbox.key_lock ENABLE ALWAYS TRIGGER at_commit;

-- Publishers need no privilege on the table.
CREATE FUNCTION pgbarge_outbox.insert_key_lock(key_hash int8) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  INSERT INTO pgbarge_outbox.key_lock VALUES (key_hash) ON CONFLICT DO NOTHING;
END $$;

-- Bits 32 to 36 are the lane. Hash partitioning keeps hashtextextended() stable.
DROP FUNCTION pgbarge_outbox.key_hash(text, text);
CREATE FUNCTION pgbarge_outbox.key_hash(topic text, key text) RETURNS int8
LANGUAGE sql IMMUTABLE AS $$
  SELECT hashtextextended(key COLLATE "C", hashtextextended(topic COLLATE "C", 0))
$$;

-- Locks a key until the transaction ends.
--
-- An advisory lock is the cheapest, but the server's table of locks is bounded. So a transaction
-- locks its first 32 keys that way, and the rest by rows. It then holds one of 16 shared locks,
-- which tells others to take both kinds: the row first, so that the two cannot deadlock. An
-- advisory lock is given back by rolling back the block that took it.
CREATE FUNCTION pgbarge_outbox.lock_key(hash int8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  token text := lpad(to_hex(hash), 16, '0') || ',';
  locked text := coalesce(current_setting('pgbarge_outbox.locked', true), '');
  sign int4 := hash & 15;
  unused text;  -- An assignment costs a fraction of PERFORM, which starts an executor.
BEGIN
  IF strpos(locked, token) > 0 THEN
    RETURN;
  ELSIF octet_length(locked) < 32 * 17 THEN
    BEGIN
      -- Nothing can interrupt an expression between taking the session's lock and releasing it.
      IF (CASE WHEN pg_advisory_xact_lock(hash) IS NOT NULL
                AND pg_try_advisory_lock(1885826914, sign)
               THEN pg_advisory_unlock(1885826914, sign)
                    AND set_config('pgbarge_outbox.locked', locked || token, true) IS NOT NULL END)
      THEN
        RETURN;
      END IF;
      RAISE SQLSTATE 'PGOA1';
    EXCEPTION WHEN SQLSTATE 'PGOA1' THEN
      unused := concat(pgbarge_outbox.insert_key_lock(hash), pg_advisory_xact_lock(hash),
                       set_config('pgbarge_outbox.locked', locked || token, true));
    END;
  ELSE
    unused := concat(pg_advisory_xact_lock_shared(1885826914, sign),
                     pgbarge_outbox.insert_key_lock(hash));
    IF (CASE WHEN pg_try_advisory_lock(hash) THEN pg_advisory_unlock(hash) END) THEN
      RETURN;
    END IF;
    BEGIN
      unused := pg_advisory_xact_lock(hash)::text;
      RAISE SQLSTATE 'PGOA1';
    EXCEPTION WHEN SQLSTATE 'PGOA1' THEN
      RETURN;
    END;
  END IF;
END $$;

-- Returns the event's id, or NULL if its dedupe key has been used.
--
-- The order of the steps matters. A key's lock is released only once the commit is visible, so the
-- key's next event gets a higher id, and whoever sees that one sees this one. And a transaction has
-- its xid before it has an event id, which is how readers tell that a missing id will not come.
CREATE OR REPLACE FUNCTION pgbarge_outbox.publish(
    topic text, payload text, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    dedupe_key text DEFAULT NULL, dedupe_for interval DEFAULT '24 hours')
RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
  hash int8 := pgbarge_outbox.key_hash(topic, nullif(key, ''));
  new_id int8;
  unused text;
BEGIN
  IF (octet_length(topic) BETWEEN 1 AND 255 AND topic = btrim(topic, E' \t\r\n')
      AND octet_length(payload) <= 8388608 AND (key IS NULL OR octet_length(key) <= 1024)
      AND headers IS NULL AND getdatabaseencoding() = 'UTF8') IS NOT TRUE THEN
    unused := pgbarge_outbox.check_event(topic, payload, key, headers);
  END IF;
  IF hash IS NULL THEN
    NULL;
  ELSIF current_setting('pgbarge_outbox.locked', true) <> '' THEN
    unused := pgbarge_outbox.lock_key(hash)::text;
  ELSE
    -- This is what lock_key() does first. For a transaction's first key, it saves the call.
    BEGIN
      IF (CASE WHEN pg_advisory_xact_lock(hash) IS NOT NULL
                AND pg_try_advisory_lock(1885826914, (hash & 15)::int4)
               THEN pg_advisory_unlock(1885826914, (hash & 15)::int4)
                    AND set_config('pgbarge_outbox.locked', lpad(to_hex(hash), 16, '0') || ',',
                                   true) IS NOT NULL END) IS NOT TRUE THEN
        RAISE SQLSTATE 'PGOA1';
      END IF;
    EXCEPTION WHEN SQLSTATE 'PGOA1' THEN
      unused := pgbarge_outbox.lock_key(hash)::text;
    END;
  END IF;

  IF dedupe_key <> '' THEN
    IF (dedupe_for > '0') IS NOT TRUE THEN
      RAISE invalid_parameter_value USING MESSAGE = 'dedupe_for is not a positive time',
        HINT = 'Give the time for which the dedupe key counts, such as ''1 hour''.';
    END IF;
    INSERT INTO pgbarge_outbox.dedupe AS earlier
    VALUES (encode(substr(sha256(convert_to(concat(length(topic), ' ', topic, dedupe_key), 'UTF8')),
                          1, 16), 'hex')::uuid,
            clock_timestamp() + dedupe_for)
    ON CONFLICT (digest) DO UPDATE SET expires = excluded.expires
    WHERE earlier.expires <= clock_timestamp();
    IF NOT FOUND THEN
      RETURN NULL;
    END IF;
  END IF;

  new_id := CASE WHEN pg_current_xact_id() IS NOT NULL THEN nextval('pgbarge_outbox.event_id') END;
  INSERT INTO pgbarge_outbox.event
  VALUES (new_id, clock_timestamp(), (SELECT slot FROM pgbarge_outbox.ring),
          coalesce(hash >> 32, new_id) & 31, topic, nullif(key, ''), headers, payload);
  RETURN new_id;
END $$;

CREATE FUNCTION pgbarge_outbox.publish(
    topic text, payload jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    dedupe_key text DEFAULT NULL, dedupe_for interval DEFAULT '24 hours')
RETURNS int8 LANGUAGE sql AS $$
  SELECT pgbarge_outbox.publish(topic, payload::text, key, headers, dedupe_key, dedupe_for)
$$;

CREATE FUNCTION pgbarge_outbox.publish(
    topic text, payload json, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    dedupe_key text DEFAULT NULL, dedupe_for interval DEFAULT '24 hours')
RETURNS int8 LANGUAGE sql AS $$
  SELECT pgbarge_outbox.publish(topic, payload::text, key, headers, dedupe_key, dedupe_for)
$$;

-- publish() for each position of the arrays, in order. It first takes all the locks in one fixed
-- order, so that two batches cannot deadlock over their keys.
CREATE OR REPLACE FUNCTION pgbarge_outbox.publish_batch(
    topics text[], payloads text[], keys text[] DEFAULT NULL, headers jsonb[] DEFAULT NULL,
    dedupe_keys text[] DEFAULT NULL, dedupe_for interval[] DEFAULT NULL)
RETURNS SETOF int8 LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pgbarge_outbox.lock_key(hash)
  FROM unnest(ARRAY(SELECT DISTINCT pgbarge_outbox.key_hash(topic, key)
                    FROM unnest(topics, keys) AS given(topic, key)
                    WHERE topic <> '' AND key <> '' ORDER BY 1)) hash;
  RETURN QUERY
  SELECT pgbarge_outbox.publish(topic, payload, key, its_headers, dedupe_key,
                                coalesce(its_time, '24 hours'))
  FROM unnest(topics, payloads, keys, headers, dedupe_keys, dedupe_for)
       AS given(topic, payload, key, its_headers, dedupe_key, its_time);
END $$;
