-- Format 1, second part: subscriptions, their progress and their failures.
--
-- These functions need READ COMMITTED. Each is a whole transaction, so that a process that freezes
-- holds no lock.

CREATE TABLE pgbarge_outbox.subscription (name text PRIMARY KEY, topic text NOT NULL);

CREATE TABLE pgbarge_outbox.worker (
  id uuid PRIMARY KEY,
  subscription text NOT NULL,
  expires timestamptz NOT NULL
);

-- Each of a subscription's 32 lanes is in exactly one row. A checkpoint appends rows in place of its
-- worker's, so it never has to get past old versions that vacuum cannot remove.
CREATE TABLE pgbarge_outbox.progress (
  id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  lanes int8 NOT NULL,  -- A bit for each.
  worker uuid,
  takeovers int NOT NULL,  -- Since they last made progress.
  subscription text NOT NULL,
  unfinished int8multirange NOT NULL  -- Event ids. It may include those of other lanes and topics.
);
CREATE INDEX ON pgbarge_outbox.progress (subscription) WHERE worker IS NULL;

-- Written by a transactional handler's transaction, and removed by the checkpoint that passes it.
CREATE TABLE pgbarge_outbox.receipt (
  subscription text,
  id int8,
  lane int2 NOT NULL,
  PRIMARY KEY (id, subscription)
);

-- Events that have failed, and those behind them. One key can fill this table in a moment, so no
-- statistics hold. Instead, each kind of lookup has columns that only the right index has.
CREATE TABLE pgbarge_outbox.parked (
  subscription text,
  id int8,
  strand text COLLATE "C" NOT NULL,
  place int8 NOT NULL,  -- In the strand. It equals the id.
  at timestamptz NOT NULL,
  lane int2 NOT NULL,
  key text,
  headers jsonb,
  payload text NOT NULL,
  attempts int NOT NULL DEFAULT 0,
  error text,
  suspect bool NOT NULL DEFAULT false,  -- Its last attempt began, and was not seen to end.
  due timestamptz,  -- Counts for the first of a strand only. Infinity: it is dead, and blocks.
  PRIMARY KEY (id, subscription)
);
CREATE INDEX ON pgbarge_outbox.parked (strand, place);
CREATE INDEX ON pgbarge_outbox.parked (subscription, due) WHERE due IS NOT NULL;

CREATE TABLE pgbarge_outbox.dead (
  subscription text,
  id int8,
  at timestamptz NOT NULL,
  lane int2 NOT NULL,
  key text,
  headers jsonb,
  payload text NOT NULL,
  attempts int NOT NULL,
  error text NOT NULL,
  died timestamptz NOT NULL,
  PRIMARY KEY (id, subscription)
);

-- Names what must stay in order: a subscription's events of one key, or one event without a key.
CREATE FUNCTION pgbarge_outbox.strand(subscription text, key text, id int8) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT length(subscription)::text || ' ' || subscription || coalesce('k' || key, 'i' || id::text)
$$;

-- Keeps the worker from being taken over until this transaction ends. Returns its subscription.
CREATE FUNCTION pgbarge_outbox.fence(me uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  mine text;
BEGIN
  SELECT subscription INTO mine FROM pgbarge_outbox.worker WHERE id = me FOR KEY SHARE;
  IF NOT FOUND THEN
    RAISE serialization_failure USING MESSAGE = 'its lease ran out, and its lanes were taken over';
  END IF;
  RETURN mine;
END $$;

-- Frees a worker's lanes. The second statement sees all that the worker has ever written.
CREATE FUNCTION pgbarge_outbox.retire(gone uuid, is_takeover bool) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM pgbarge_outbox.worker WHERE id = gone;
  UPDATE pgbarge_outbox.progress SET worker = NULL, takeovers = takeovers + is_takeover::int
  WHERE worker = gone;
END $$;

-- Returns a new worker, in place of `earlier`. Without one, it creates the subscription if need be.
CREATE FUNCTION pgbarge_outbox.enlist(mine text, wanted_topic text, earlier uuid, lease interval)
RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
  its_topic text;
  highest int8;
  me uuid := gen_random_uuid();
BEGIN
  IF earlier IS NOT NULL THEN
    PERFORM pgbarge_outbox.retire(earlier, false);
  ELSE
    INSERT INTO pgbarge_outbox.subscription VALUES (mine, wanted_topic) ON CONFLICT DO NOTHING;
    IF FOUND THEN
      INSERT INTO pgbarge_outbox.progress (lanes, takeovers, subscription, unfinished)
      VALUES (4294967295, 0, mine, '{[1,9223372036854775807)}');
    END IF;
  END IF;

  SELECT topic INTO its_topic FROM pgbarge_outbox.subscription WHERE name = mine FOR KEY SHARE;
  IF NOT FOUND THEN
    RAISE 'it has been removed'
      USING HINT = 'To subscribe afresh, from the oldest event in the log, start again.';
  ELSIF its_topic <> wanted_topic THEN
    RAISE 'its topic is "%", and not "%"', its_topic, wanted_topic
      USING HINT = 'Give that topic, in the same letter case, or name another subscription.';
  END IF;

  -- Logical replication does not carry sequences, and an id that is drawn again would be passed over.
  highest := greatest((SELECT max(id) FROM pgbarge_outbox.event),
                      (SELECT max(lower(ids)) - 1
                       FROM pgbarge_outbox.progress, unnest(unfinished) ids));
  IF highest > (SELECT last_value - (NOT is_called)::int FROM pgbarge_outbox.event_id) THEN
    RAISE 'sequence "pgbarge_outbox.event_id" is behind the log, which has reached %', highest
      USING HINT = 'If this database is a copy, cut over to it first, or else set its sequences.';
  END IF;

  INSERT INTO pgbarge_outbox.worker VALUES (me, mine, clock_timestamp() + lease);
  RETURN me;
END $$;

-- Extends the lease, frees the lanes of workers whose lease has run out, and returns how many lanes
-- are this worker's share.
CREATE FUNCTION pgbarge_outbox.renew(me uuid, lease interval) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  mine text := pgbarge_outbox.fence(me);
  gone uuid;
BEGIN
  UPDATE pgbarge_outbox.worker SET expires = clock_timestamp() + lease WHERE id = me;
  FOR gone IN SELECT id FROM pgbarge_outbox.worker
              WHERE subscription = mine AND id <> me AND expires < clock_timestamp()
              FOR UPDATE SKIP LOCKED LOOP
    PERFORM pgbarge_outbox.retire(gone, true);
  END LOOP;
  RETURN (SELECT 32 / count(*) + (count(*) FILTER (WHERE id < me) < 32 % count(*))::int
          FROM pgbarge_outbox.worker WHERE subscription = mine);
END $$;

-- Removes parked events, and makes the first that is left of their strands and of `strands` due.
-- Workers change parked events under a shared lock, and operators under an exclusive one.
CREATE FUNCTION pgbarge_outbox.unpark(mine text, ids int8[], strands text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  WITH gone AS (DELETE FROM pgbarge_outbox.parked WHERE subscription = mine AND id = ANY (ids)
                RETURNING strand)
  SELECT strands || array_agg(DISTINCT strand) INTO strands FROM gone;
  UPDATE pgbarge_outbox.parked SET due = clock_timestamp()
  WHERE subscription = mine AND due IS NULL AND id = ANY (ARRAY(
      SELECT (SELECT place FROM pgbarge_outbox.parked WHERE strand = touched ORDER BY place LIMIT 1)
      FROM unnest(strands) touched));
END $$;

-- Takes all free lanes, and settles the receipts that their last worker left.
CREATE FUNCTION pgbarge_outbox.claim(me uuid) RETURNS SETOF pgbarge_outbox.progress
LANGUAGE plpgsql AS $$
DECLARE
  mine text := pgbarge_outbox.fence(me);
  free pgbarge_outbox.progress;
  handled int8[];
BEGIN
  FOR free IN SELECT * FROM pgbarge_outbox.progress WHERE subscription = mine AND worker IS NULL
              FOR UPDATE SKIP LOCKED LOOP
    WITH gone AS (DELETE FROM pgbarge_outbox.receipt
                  WHERE subscription = mine AND free.lanes >> lane & 1 = 1 RETURNING id)
    SELECT array_agg(id), free.unfinished - coalesce(range_agg(int8range(id, id + 1)), '{}')
    INTO handled, free.unfinished FROM gone;
    IF handled IS NOT NULL THEN
      PERFORM pg_advisory_xact_lock_shared(1885826915, hashtext(mine));
      PERFORM pgbarge_outbox.unpark(mine, handled, '{}');
      DELETE FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (handled);
    END IF;
    UPDATE pgbarge_outbox.progress SET worker = me, unfinished = free.unfinished WHERE id = free.id;
    RETURN NEXT free;
  END LOOP;
END $$;

-- The part of a checkpoint that concerns parked events. The last five arrays have an element for
-- each failure, whose fate is 'retry', 'suspect', 'dead' or 'block'.
CREATE FUNCTION pgbarge_outbox.park(
    mine text, entering int8[], leaving int8[],
    failed int8[], fates text[], counts int[], delays interval[], errors text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  strands text[];
  copied int8;
BEGIN
  PERFORM pg_advisory_xact_lock_shared(1885826915, hashtext(mine));
  WITH copy AS (
    INSERT INTO pgbarge_outbox.parked
        (subscription, id, strand, place, at, lane, key, headers, payload)
    SELECT mine, id, pgbarge_outbox.strand(mine, key, id), id, at, lane, key, headers, payload
    FROM pgbarge_outbox.event WHERE id = ANY (entering) RETURNING strand)
  SELECT array_agg(DISTINCT strand), count(*) INTO strands, copied FROM copy;
  IF copied <> cardinality(entering) THEN
    RAISE serialization_failure USING MESSAGE = 'an event that it has read is no longer in the log';
  END IF;

  DELETE FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (leaving);
  FOR i IN 1 .. cardinality(failed) LOOP
    UPDATE pgbarge_outbox.parked
    SET attempts = counts[i], error = errors[i], suspect = fates[i] = 'suspect',
        due = CASE fates[i] WHEN 'block' THEN 'infinity' ELSE clock_timestamp() + delays[i] END
    WHERE subscription = mine AND id = failed[i];
    CONTINUE WHEN fates[i] IN ('retry', 'suspect');
    INSERT INTO pgbarge_outbox.dead
    SELECT mine, id, at, lane, key, headers, payload, attempts, error, clock_timestamp()
    FROM pgbarge_outbox.parked WHERE subscription = mine AND id = failed[i]
    ON CONFLICT DO NOTHING;
    IF fates[i] = 'dead' THEN
      leaving := leaving || failed[i];
    END IF;
  END LOOP;
  PERFORM pgbarge_outbox.unpark(mine, leaving, strands);
END $$;

-- Puts new rows in place of the `replaced` rows of progress, and returns those that stay the
-- worker's. The four arrays after `replaced` have an element for each new row.
CREATE FUNCTION pgbarge_outbox.checkpoint(
    me uuid, replaced int8[], new_lanes int8[], kept bool[], new_takeovers int[],
    new_unfinished int8multirange[], receipts int8[], entering int8[], leaving int8[],
    failed int8[], fates text[], counts int[], delays interval[], errors text[])
RETURNS SETOF int8 LANGUAGE plpgsql AS $$
DECLARE
  mine text := pgbarge_outbox.fence(me);
  deleted int8;
BEGIN
  DELETE FROM pgbarge_outbox.progress WHERE id = ANY (replaced) AND worker = me;
  GET DIAGNOSTICS deleted = ROW_COUNT;
  IF deleted <> cardinality(replaced) THEN
    RAISE serialization_failure USING MESSAGE = 'the database no longer has its last checkpoint';
  END IF;
  IF receipts <> '{}' THEN
    DELETE FROM pgbarge_outbox.receipt WHERE subscription = mine AND id = ANY (receipts);
  END IF;
  IF entering <> '{}' OR leaving <> '{}' OR failed <> '{}' THEN
    PERFORM pgbarge_outbox.park(mine, entering, leaving, failed, fates, counts, delays, errors);
  END IF;
  RETURN QUERY
  WITH added AS (
    INSERT INTO pgbarge_outbox.progress (lanes, worker, takeovers, subscription, unfinished)
    SELECT lanes, CASE WHEN is_kept THEN me END, takeovers, mine, unfinished
    FROM unnest(new_lanes, kept, new_takeovers, new_unfinished)
         AS given(lanes, is_kept, takeovers, unfinished)
    RETURNING id, worker)
  SELECT id FROM added WHERE worker IS NOT NULL;
END $$;

-- Whether all events of a slot are past the retention time, and finished by every subscription.
CREATE FUNCTION pgbarge_outbox.is_spent(which int) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM (SELECT id, at FROM pgbarge_outbox.event WHERE slot = which
                 ORDER BY id DESC LIMIT 1) newest, pgbarge_outbox.ring
    WHERE newest.at > clock_timestamp() - retention
       OR newest.id >= (SELECT min(lower(unfinished)) FROM pgbarge_outbox.progress));
END $$;

-- Three times in each retention time, empties the oldest slot and makes it the current one. If that
-- is still needed or in use, the current one grows.
CREATE FUNCTION pgbarge_outbox.turn_ring() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  oldest int;
BEGIN
  IF NOT pg_try_advisory_xact_lock(1885826916, 0) THEN
    RETURN;
  END IF;
  SELECT (slot + 1) % 4 INTO oldest FROM pgbarge_outbox.ring
  WHERE turned + retention / 3 <= clock_timestamp();
  IF NOT FOUND OR NOT pgbarge_outbox.is_spent(oldest) THEN
    RETURN;
  END IF;
  EXECUTE format('LOCK TABLE pgbarge_outbox.event_%s NOWAIT', oldest);
  -- Again, now that no publisher can be writing to it.
  IF pgbarge_outbox.is_spent(oldest) THEN
    EXECUTE format('TRUNCATE pgbarge_outbox.event_%s', oldest);
    UPDATE pgbarge_outbox.ring SET slot = oldest, turned = clock_timestamp();
  END IF;
EXCEPTION WHEN lock_not_available THEN
  RETURN;
END $$;

-- Gives dead events a fresh set of attempts, or discards them. NULL `ids` means all. Returns how
-- many there were.
CREATE FUNCTION pgbarge_outbox.release_dead(mine text, ids int8[], is_redrive bool) RETURNS int8
LANGUAGE plpgsql AS $$
DECLARE
  strands text[];
BEGIN
  PERFORM pg_advisory_xact_lock(1885826915, hashtext(mine));
  IF ids IS NULL THEN
    ids := ARRAY(SELECT id FROM pgbarge_outbox.dead WHERE subscription = mine);
  ELSE
    ids := ARRAY(SELECT id FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (ids));
  END IF;
  IF is_redrive THEN
    WITH copy AS (
      INSERT INTO pgbarge_outbox.parked
        (subscription, id, strand, place, at, lane, key, headers, payload)
      SELECT mine, id, pgbarge_outbox.strand(mine, key, id), id, at, lane, key, headers, payload
      FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (ids)
      ON CONFLICT (id, subscription) DO UPDATE SET attempts = 0, due = NULL
      RETURNING strand)
    SELECT array_agg(DISTINCT strand) INTO strands FROM copy;
    PERFORM pgbarge_outbox.unpark(mine, '{}', strands);
  ELSE
    PERFORM pgbarge_outbox.unpark(mine, ids, '{}');
  END IF;
  DELETE FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (ids);
  RETURN cardinality(ids);
END $$;

CREATE FUNCTION pgbarge_outbox.unsubscribe(mine text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM pgbarge_outbox.subscription WHERE name = mine;
  DELETE FROM pgbarge_outbox.worker WHERE subscription = mine AND expires < clock_timestamp();
  IF EXISTS (SELECT FROM pgbarge_outbox.worker WHERE subscription = mine) THEN
    RAISE object_in_use USING MESSAGE = 'a dispatcher is serving it',
      HINT = 'Stop its dispatchers. One that was killed counts until its lease runs out.';
  END IF;
  DELETE FROM pgbarge_outbox.progress WHERE subscription = mine;
  DELETE FROM pgbarge_outbox.receipt WHERE subscription = mine;
  DELETE FROM pgbarge_outbox.parked WHERE subscription = mine;
  DELETE FROM pgbarge_outbox.dead WHERE subscription = mine;
END $$;

-- The events in the log that a subscription has yet to handle or park.
CREATE VIEW pgbarge_outbox.pending AS
SELECT subscription.name AS subscription, event.id, event.at
FROM pgbarge_outbox.subscription
JOIN pgbarge_outbox.progress ON progress.subscription = subscription.name,
LATERAL unnest(progress.unfinished) ids,
LATERAL (SELECT id, at FROM pgbarge_outbox.event
         WHERE id >= lower(ids) AND id < upper(ids) AND topic = subscription.topic
           AND progress.lanes >> lane & 1 = 1
         OFFSET 0) event;
