-- Format 2, second part: subscriptions to several topics, and where in the log they are.
--
-- It adds no table, so that the grants for format 1 suffice.

-- The items of a comma-separated list of topics, in a fixed order.
CREATE FUNCTION pgbarge_outbox.split_topics(list text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT DISTINCT btrim(item, E' \t\r\n') COLLATE "C"
               FROM unnest(string_to_array(list, ',')) item
               WHERE btrim(item, E' \t\r\n') <> '' ORDER BY 1)
$$;

CREATE FUNCTION pgbarge_outbox.escape_like(topic text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT replace(replace(replace(topic, E'\\', E'\\\\'), '%', E'\\%'), '_', E'\\_')
$$;

-- The LIKE patterns for a list of topics. A topic can have a comma, so the whole list is one too.
CREATE FUNCTION pgbarge_outbox.topic_patterns(list text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT DISTINCT replace(pgbarge_outbox.escape_like(item), '*', '%')
               FROM unnest(pgbarge_outbox.split_topics(list) || list) item)
$$;

-- The columns after `patterns` serve consumers in SQL. A dispatcher has settings of its own.
ALTER TABLE pgbarge_outbox.subscription
  ADD patterns text[],
  ADD max_attempts int NOT NULL DEFAULT 10 CHECK (max_attempts >= 1),
  ADD first_retry_delay interval NOT NULL DEFAULT '1 second',
  ADD longest_retry_delay interval NOT NULL DEFAULT '10 minutes',
  ADD block_key_when_dead bool NOT NULL DEFAULT false,
  -- The id gaps below `barrier_end` belong to transactions before xid `barrier`.
  ADD barrier int8,
  ADD barrier_end int8,
  ADD tidied timestamptz;
-- In format 1, a comma or a star stood for itself. It still does where there is such a topic.
UPDATE pgbarge_outbox.subscription mine SET patterns = CASE
    WHEN topic !~ '[*,]' THEN pgbarge_outbox.topic_patterns(topic)
    WHEN EXISTS (SELECT FROM pgbarge_outbox.event WHERE topic = mine.topic)
    THEN ARRAY[pgbarge_outbox.escape_like(topic)] ELSE pgbarge_outbox.topic_patterns(topic) END;
ALTER TABLE pgbarge_outbox.subscription ALTER patterns SET NOT NULL;

-- Names what must stay in order: the events of one topic and key, or one event without a key. Two
-- spaces end the topic.
CREATE FUNCTION pgbarge_outbox.queue_name(topic text, key text, id int8) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce('k' || replace(topic, ' ', ' _') || '  ' || key, 'i' || id::text)
$$;

DROP FUNCTION pgbarge_outbox.strand(text, text, int8);
CREATE FUNCTION pgbarge_outbox.strand(subscription text, topic text, key text, id int8) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT length(subscription)::text || ' ' || subscription
         || pgbarge_outbox.queue_name(topic, key, id)
$$;

-- While `lease` is set, a consumer in SQL has the event, until it is due.
ALTER TABLE pgbarge_outbox.parked ADD topic text, ADD lease uuid;
ALTER TABLE pgbarge_outbox.dead ADD topic text;
UPDATE pgbarge_outbox.parked
SET topic = mine.topic, strand = pgbarge_outbox.strand(name, mine.topic, key, id)
FROM pgbarge_outbox.subscription mine WHERE name = subscription;
UPDATE pgbarge_outbox.dead SET topic = mine.topic
FROM pgbarge_outbox.subscription mine WHERE name = subscription;
ALTER TABLE pgbarge_outbox.parked ALTER topic SET NOT NULL;
ALTER TABLE pgbarge_outbox.dead ALTER topic SET NOT NULL;

CREATE OR REPLACE VIEW pgbarge_outbox.pending AS
SELECT subscription.name AS subscription, event.id, event.at
FROM pgbarge_outbox.subscription
JOIN pgbarge_outbox.progress ON progress.subscription = subscription.name,
LATERAL unnest(progress.unfinished) ids,
LATERAL (SELECT id, at FROM pgbarge_outbox.event
         WHERE id >= lower(ids) AND id < upper(ids) AND topic LIKE ANY (subscription.patterns)
           AND progress.lanes >> lane & 1 = 1
         OFFSET 0) event;

-- The ids of the events from `start` on, which is 'oldest', 'now', an event's id or a time. From
-- now on, these are all ids that are not committed yet.
CREATE FUNCTION pgbarge_outbox.ids_from(start text) RETURNS int8multirange LANGUAGE plpgsql AS $$
DECLARE
  word text := lower(btrim(start));
  since timestamptz := 'infinity';
  first_id int8;
  uncommitted int8multirange;
BEGIN
  IF word = 'oldest' OR word ~ '^[0-9]{1,18}$' THEN
    first_id := greatest(nullif(word, 'oldest')::int8, 1);
    IF first_id > (SELECT last_value + is_called::int FROM pgbarge_outbox.event_id) THEN
      RAISE invalid_parameter_value USING MESSAGE = format('there is no event %s yet', word),
        HINT = 'Give an event''s id, or a time as in "2027-01-31 14:00+01".';
    END IF;
    RETURN int8multirange(int8range(first_id, 9223372036854775807));
  END IF;
  -- Other orders of day and month would depend on DateStyle.
  IF (word = 'now' OR word ~ '^[0-9]{4}-[0-9]') IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = format('"%s" is no place in the log', start),
      HINT = 'Give oldest, now, an event''s id, or a time as in "2027-01-31 14:00+01".';
  ELSIF word <> 'now' THEN
    since := start::timestamptz;
    IF since > clock_timestamp() THEN
      RAISE invalid_parameter_value USING MESSAGE = format('%s is in the future', since),
        HINT = 'Give the time with its zone, as in "2027-01-31 14:00+01".';
    END IF;
  END IF;
  SELECT min(id) FILTER (WHERE at >= since),
         coalesce(range_agg(int8range(before + 1, id)) FILTER (WHERE id > before + 1), '{}')
         + int8multirange(int8range(coalesce(max(id), 0) + 1, 9223372036854775807))
  INTO first_id, uncommitted
  FROM (SELECT id, at, lag(id, 1, 0::int8) OVER (ORDER BY id) AS before
        FROM pgbarge_outbox.event) log;
  RETURN uncommitted + int8multirange(int8range(coalesce(first_id, 9223372036854775807),
                                                9223372036854775807));
END $$;

-- Creates a subscription, unless it exists with these topics, and returns whether it is new. The
-- settings after `start` change unless they are NULL.
CREATE FUNCTION pgbarge_outbox.subscribe(
    subscription text, topics text, start text DEFAULT 'oldest', max_attempts int DEFAULT NULL,
    first_retry_delay interval DEFAULT NULL, longest_retry_delay interval DEFAULT NULL,
    block_key_when_dead bool DEFAULT NULL)
RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  is_new bool;
  its_topics text;
BEGIN
  IF (octet_length(subscription) BETWEEN 1 AND 255
      AND subscription = btrim(subscription, E' \t\r\n')) IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the subscription''s name is not valid',
      HINT = 'Give 1 to 255 bytes, with no white space at either end.';
  ELSIF pgbarge_outbox.split_topics(topics) = '{}' OR topics ~ '^\{.*,.*\}$' THEN
    RAISE invalid_parameter_value USING MESSAGE = format('"%s" is no list of topics', topics),
      HINT = 'Write them as in ''orders, payments.*''.';
  END IF;
  INSERT INTO pgbarge_outbox.subscription (name, topic, patterns)
  VALUES (subscription, topics, pgbarge_outbox.topic_patterns(topics)) ON CONFLICT DO NOTHING;
  is_new := FOUND;
  IF is_new THEN
    INSERT INTO pgbarge_outbox.progress (lanes, takeovers, subscription, unfinished)
    VALUES (4294967295, 0, subscribe.subscription, pgbarge_outbox.ids_from(start));
  END IF;
  SELECT topic INTO its_topics FROM pgbarge_outbox.subscription WHERE name = subscribe.subscription;
  IF pgbarge_outbox.split_topics(its_topics) <> pgbarge_outbox.split_topics(topics) THEN
    RAISE 'its topic is "%", and not "%"', its_topics, topics
      USING HINT = 'Give that topic, in the same letter case, or name another subscription.';
  END IF;
  UPDATE pgbarge_outbox.subscription mine
  SET max_attempts = coalesce(subscribe.max_attempts, mine.max_attempts),
      first_retry_delay = coalesce(subscribe.first_retry_delay, mine.first_retry_delay),
      longest_retry_delay = coalesce(subscribe.longest_retry_delay, mine.longest_retry_delay),
      block_key_when_dead = coalesce(subscribe.block_key_when_dead, mine.block_key_when_dead)
  WHERE name = subscribe.subscription
    AND num_nonnulls(subscribe.max_attempts, subscribe.first_retry_delay,
                     subscribe.longest_retry_delay, subscribe.block_key_when_dead) > 0;
  RETURN is_new;
END $$;

-- Logical replication does not carry sequences, and an id that is drawn again would be passed over.
CREATE FUNCTION pgbarge_outbox.check_sequence() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  highest int8 := greatest((SELECT max(id) FROM pgbarge_outbox.event),
                           (SELECT max(lower(ids)) - 1
                            FROM pgbarge_outbox.progress, unnest(unfinished) ids));
BEGIN
  IF highest > (SELECT last_value - (NOT is_called)::int FROM pgbarge_outbox.event_id) THEN
    RAISE 'sequence "pgbarge_outbox.event_id" is behind the log, which has reached %', highest
      USING HINT = 'If this database is a copy, cut over to it first, or else set its sequences.';
  END IF;
END $$;

-- Returns a new worker, in place of `earlier` if that is not NULL.
DROP FUNCTION pgbarge_outbox.enlist(text, text, uuid, interval);
CREATE FUNCTION pgbarge_outbox.enlist(mine text, earlier uuid, lease interval)
RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
  me uuid := gen_random_uuid();
BEGIN
  PERFORM pg_advisory_xact_lock_shared(1885826915, hashtext(mine));
  IF earlier IS NOT NULL THEN
    PERFORM pgbarge_outbox.retire(earlier, false);
  END IF;
  PERFORM FROM pgbarge_outbox.subscription WHERE name = mine FOR KEY SHARE;
  IF NOT FOUND THEN
    RAISE 'it has been removed' USING HINT = 'To subscribe afresh, start again.';
  END IF;
  PERFORM pgbarge_outbox.check_sequence();
  INSERT INTO pgbarge_outbox.worker VALUES (me, mine, clock_timestamp() + lease);
  RETURN me;
END $$;

-- With an older snapshot, a function would not see what was committed while it waited for a lock.
CREATE FUNCTION pgbarge_outbox.check_isolation() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE invalid_transaction_state USING MESSAGE = 'the outbox is consumed under READ COMMITTED',
      HINT = 'Begin the transaction with BEGIN ISOLATION LEVEL READ COMMITTED.';
  END IF;
END $$;

-- Keeps all others from a subscription until this transaction ends, and returns it. It fails while
-- a dispatcher serves it, and settles what one that has died has left.
CREATE FUNCTION pgbarge_outbox.seize(mine text) RETURNS pgbarge_outbox.subscription
LANGUAGE plpgsql AS $$
DECLARE
  its pgbarge_outbox.subscription;
  me uuid;
BEGIN
  PERFORM pgbarge_outbox.check_isolation();
  PERFORM pg_advisory_xact_lock(1885826915, hashtext(mine));
  SELECT * INTO its FROM pgbarge_outbox.subscription WHERE name = mine;
  IF NOT FOUND THEN
    RAISE undefined_object USING MESSAGE = format('there is no subscription "%s"', mine),
      HINT = 'pgbarge_outbox.subscribe() creates one. Letter case counts.';
  END IF;
  FOR me IN SELECT id FROM pgbarge_outbox.worker
            WHERE subscription = mine AND expires < clock_timestamp() FOR UPDATE SKIP LOCKED LOOP
    PERFORM pgbarge_outbox.retire(me, true);
  END LOOP;
  IF EXISTS (SELECT FROM pgbarge_outbox.worker WHERE subscription = mine) THEN
    RAISE object_in_use USING MESSAGE = format('a dispatcher is serving subscription "%s"', mine),
      HINT = 'Stop its dispatchers. One that was killed counts until its lease runs out.';
  END IF;
  IF EXISTS (SELECT FROM pgbarge_outbox.receipt WHERE subscription = mine) THEN
    me := pgbarge_outbox.enlist(mine, NULL, '0');
    PERFORM pgbarge_outbox.claim(me);
    PERFORM pgbarge_outbox.retire(me, false);
  END IF;
  RETURN its;
END $$;

-- Makes the events in the log from `start` on come again. Returns how many are pending then.
CREATE FUNCTION pgbarge_outbox.replay(subscription text, start text) RETURNS int8
LANGUAGE plpgsql AS $$
DECLARE
  mine text := (pgbarge_outbox.seize(subscription)).name;
  again int8multirange;
  copies int8[];
BEGIN
  PERFORM pg_advisory_xact_lock(1885826916, 0);  -- The log must not be truncated meanwhile.
  again := pgbarge_outbox.ids_from(start);
  -- A key's parked events come before those in the log, so their copies give way.
  copies := ARRAY(
      SELECT id FROM (SELECT id FROM pgbarge_outbox.parked WHERE parked.subscription = mine
                      UNION SELECT id FROM pgbarge_outbox.dead WHERE dead.subscription = mine) copy
      WHERE id <@ again AND EXISTS (SELECT FROM pgbarge_outbox.event WHERE id = copy.id));
  PERFORM pgbarge_outbox.unpark(mine, copies, '{}');
  DELETE FROM pgbarge_outbox.dead WHERE dead.subscription = mine AND id = ANY (copies);
  UPDATE pgbarge_outbox.progress SET unfinished = unfinished + again
  WHERE progress.subscription = mine;
  RETURN (SELECT count(*) FROM pgbarge_outbox.pending WHERE pending.subscription = mine);
END $$;

-- Discards a subscription's pending, parked and dead events, and returns their number.
CREATE FUNCTION pgbarge_outbox.purge(subscription text) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
  mine text := (pgbarge_outbox.seize(subscription)).name;
  uncommitted int8multirange := pgbarge_outbox.ids_from('now');
  discarded int8;
BEGIN
  WITH was_parked AS (DELETE FROM pgbarge_outbox.parked WHERE parked.subscription = mine
                      RETURNING id),
  was_dead AS (DELETE FROM pgbarge_outbox.dead WHERE dead.subscription = mine RETURNING id)
  SELECT (SELECT count(*) FROM (TABLE was_parked UNION TABLE was_dead) copies) + count(*)
  INTO discarded FROM pgbarge_outbox.pending
  WHERE pending.subscription = mine AND NOT id <@ uncommitted;
  UPDATE pgbarge_outbox.progress SET unfinished = unfinished * uncommitted
  WHERE progress.subscription = mine;
  RETURN discarded;
END $$;

-- Deletes the events of this age from the log that every subscription has passed, whatever the
-- retention time. Returns their number.
CREATE FUNCTION pgbarge_outbox.purge_log(older_than interval) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
  deleted int8;
BEGIN
  PERFORM pgbarge_outbox.check_isolation();
  PERFORM pg_advisory_xact_lock(1885826916, 0);
  -- One statement, so that it sees no event that is newer than a subscription it does not see.
  DELETE FROM pgbarge_outbox.event
  WHERE at <= clock_timestamp() - older_than
    AND NOT id <@ (SELECT coalesce(range_agg(ids), '{}')
                   FROM pgbarge_outbox.progress, unnest(unfinished) ids);
  GET DIAGNOSTICS deleted = ROW_COUNT;
  RETURN deleted;
END $$;

-- Deletes some expired dedupe keys, and truncates the log's oldest partition if its time has come.
CREATE FUNCTION pgbarge_outbox.remove_old_events() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  -- An index on the expiry would cost every publish. Instead, each second has its own 256 pages.
  page int8 := extract(epoch FROM clock_timestamp())::int8
               % (pg_relation_size('pgbarge_outbox.dedupe')
                  / current_setting('block_size')::int / 256 + 1) * 256;
  first_row tid := format('(%s,0)', page);
  end_row tid := format('(%s,0)', page + 256);
BEGIN
  DELETE FROM pgbarge_outbox.dedupe WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM pgbarge_outbox.dedupe
      WHERE ctid >= first_row AND ctid < end_row AND expires < now() FOR UPDATE SKIP LOCKED));
  -- Last, so that a truncated table is locked no longer than it must be.
  PERFORM pgbarge_outbox.turn_ring();
END $$;
