-- Format 1, first part: the log, and publishing to it. A released format never changes.
--
-- The advisory locks are in classes 1885826913 to 1885826917: "pgoa" to "pgoe" in ASCII.

CREATE TABLE pgbarge_outbox.version (version int PRIMARY KEY);
INSERT INTO pgbarge_outbox.version VALUES (1);

CREATE TABLE pgbarge_outbox.ring (
  only_row bool PRIMARY KEY DEFAULT true CHECK (only_row),
  slot int2 NOT NULL,  -- Takes the new events.
  turned timestamptz NOT NULL,
  retention interval NOT NULL
);
INSERT INTO pgbarge_outbox.ring VALUES (true, 0, now(), '24 hours');

-- With a cache, a later publisher of a key could draw a lower id.
CREATE SEQUENCE pgbarge_outbox.event_id CACHE 1;

-- The slots do not divide the ids: a publisher with an old snapshot writes to an old slot.
CREATE TABLE pgbarge_outbox.event (
  id int8 NOT NULL,
  at timestamptz NOT NULL,
  slot int2 NOT NULL,
  lane int2 NOT NULL,
  topic text NOT NULL,
  key text,
  headers jsonb,
  payload text NOT NULL
) PARTITION BY LIST (slot);
CREATE TABLE pgbarge_outbox.event_0 PARTITION OF pgbarge_outbox.event (PRIMARY KEY (id))
  FOR VALUES IN (0);
CREATE TABLE pgbarge_outbox.event_1 PARTITION OF pgbarge_outbox.event (PRIMARY KEY (id))
  FOR VALUES IN (1);
CREATE TABLE pgbarge_outbox.event_2 PARTITION OF pgbarge_outbox.event (PRIMARY KEY (id))
  FOR VALUES IN (2);
CREATE TABLE pgbarge_outbox.event_3 PARTITION OF pgbarge_outbox.event (PRIMARY KEY (id))
  FOR VALUES IN (3);

CREATE TABLE pgbarge_outbox.dedupe (
  digest uuid PRIMARY KEY,  -- Of the topic and the dedupe key.
  expires timestamptz NOT NULL
);

-- Its lowest five bits are the lane. Hash partitioning keeps hashtextextended() stable.
CREATE FUNCTION pgbarge_outbox.key_hash(topic text, key text) RETURNS int4
LANGUAGE sql IMMUTABLE AS $$
  SELECT (hashtextextended(key COLLATE "C", hashtextextended(topic COLLATE "C", 0)) >> 32)::int4
$$;

CREATE FUNCTION pgbarge_outbox.check_event(topic text, payload text, key text, headers jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  problem text;
  fix text;
BEGIN
  IF coalesce(btrim(topic, E' \t\r\n'), '') = '' THEN
    problem := 'the topic is empty';
    fix := 'Name a topic, such as "orders".';
  ELSIF octet_length(topic) > 255 THEN
    problem := 'the topic is longer than 255 bytes';
    fix := 'Shorten it.';
  ELSIF topic <> btrim(topic, E' \t\r\n') THEN
    problem := format('topic "%s" begins or ends with white space', topic);
    fix := 'Remove it.';
  ELSIF payload IS NULL THEN
    problem := 'the payload is NULL';
    fix := 'For an event without one, give an empty string.';
  ELSIF octet_length(payload) > 8388608 THEN
    problem := 'the payload is larger than 8 MB';
    fix := 'Store it elsewhere, and publish a reference to it.';
  ELSIF octet_length(key) > 1024 THEN
    problem := 'the key is longer than 1024 bytes';
    fix := 'Use a hash of it.';
  ELSIF octet_length(headers::text) > 65536 THEN
    problem := 'the headers are larger than 64 kB';
    fix := 'Move some into the payload.';
  ELSIF jsonb_typeof(headers) <> 'object'
        OR headers @? 'strict $.* ? (@.type() != "string")' THEN
    problem := 'the headers are not a JSON object of strings';
    fix := 'Write them as {"name": "value"}.';
  ELSE
    -- Dispatchers read UTF-8, and text that they cannot read would stop them all.
    IF getdatabaseencoding() <> 'UTF8' THEN
      PERFORM convert_to(concat_ws(' ', topic, payload, key, headers), 'UTF8');
    END IF;
    RETURN;
  END IF;
  RAISE invalid_parameter_value USING MESSAGE = problem, HINT = fix;
END $$;

-- The server's table of locks is bounded, so a transaction locks 64 keys, and then whole lanes.
CREATE FUNCTION pgbarge_outbox.may_lock_key(hash int4) RETURNS bool LANGUAGE plpgsql STRICT AS $$
DECLARE
  token text := lpad(to_hex(hash), 8, '0') || ',';
  locked text := coalesce(current_setting('pgbarge_outbox.locked', true), '');
BEGIN
  RETURN CASE WHEN strpos(locked, token) > 0 THEN true
              WHEN octet_length(locked) >= 64 * 9 THEN false
              ELSE set_config('pgbarge_outbox.locked', locked || token, true) IS NOT NULL END;
END $$;

-- Returns the event's id, or NULL if its dedupe key has been used.
--
-- The order of the steps matters. A key's lock is released only once the commit is visible, so the
-- key's next event gets a higher id, and whoever sees that one sees this one. And a transaction has
-- its xid before it has an event id, which is how dispatchers tell that a missing id will not come.
CREATE FUNCTION pgbarge_outbox.publish(
    topic text, payload text, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    dedupe_key text DEFAULT NULL, dedupe_for interval DEFAULT '24 hours')
RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
  hash int4 := pgbarge_outbox.key_hash(topic, nullif(key, ''));
  new_id int8;
  unused text;  -- An assignment costs a fraction of PERFORM, which starts an executor.
BEGIN
  IF (octet_length(topic) BETWEEN 1 AND 255 AND topic = btrim(topic, E' \t\r\n')
      AND octet_length(payload) <= 8388608 AND (key IS NULL OR octet_length(key) <= 1024)
      AND headers IS NULL AND getdatabaseencoding() = 'UTF8') IS NOT TRUE THEN
    unused := pgbarge_outbox.check_event(topic, payload, key, headers);
  END IF;

  -- Without a key, these lock nothing. A transaction's first write need not be counted.
  IF pg_current_xact_id_if_assigned() IS NULL OR pgbarge_outbox.may_lock_key(hash) THEN
    -- The key first, so that a publisher that waits for it does not keep its holder from the lane.
    unused := concat(pg_advisory_xact_lock(1885826914, hash),
                     pg_advisory_xact_lock_shared(1885826913, hash & 31));
  ELSE
    unused := pg_advisory_xact_lock(1885826913, hash & 31)::text;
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
          coalesce(hash, new_id) & 31, topic, nullif(key, ''), headers, payload);
  RETURN new_id;
END $$;

-- publish() for each position of the arrays, in order. It first takes all the locks in one fixed
-- order, so that two batches cannot deadlock over their keys.
CREATE FUNCTION pgbarge_outbox.publish_batch(
    topics text[], payloads text[], keys text[] DEFAULT NULL, headers jsonb[] DEFAULT NULL,
    dedupe_keys text[] DEFAULT NULL, dedupe_for interval[] DEFAULT NULL)
RETURNS SETOF int8 LANGUAGE plpgsql AS $$
DECLARE
  hashes int4[] := ARRAY(SELECT DISTINCT pgbarge_outbox.key_hash(topic, key)
                         FROM unnest(topics, keys) AS given(topic, key)
                         WHERE topic <> '' AND key <> '' ORDER BY 1);
  lanes int4[] := ARRAY(SELECT DISTINCT hash & 31 FROM unnest(hashes) hash ORDER BY 1);
  locked text := coalesce(current_setting('pgbarge_outbox.locked', true), '');
BEGIN
  IF octet_length(locked) / 9 + cardinality(hashes) <= 64 THEN
    PERFORM pg_advisory_xact_lock(1885826914, hash) FROM unnest(hashes) hash;
    PERFORM pg_advisory_xact_lock_shared(1885826913, lane) FROM unnest(lanes) lane;
  ELSIF hashes <> '{}' THEN
    PERFORM pg_advisory_xact_lock(1885826913, lane) FROM unnest(lanes) lane;
    PERFORM set_config('pgbarge_outbox.locked', rpad(locked, 64 * 9, '-'), true);
  END IF;
  RETURN QUERY
  SELECT pgbarge_outbox.publish(topic, payload, key, its_headers, dedupe_key,
                                coalesce(its_time, '24 hours'))
  FROM unnest(topics, payloads, keys, headers, dedupe_keys, dedupe_for)
       AS given(topic, payload, key, its_headers, dedupe_key, its_time);
END $$;
