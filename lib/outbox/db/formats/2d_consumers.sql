-- Format 2, fourth part: consuming from SQL.
--
-- A consumer has no memory between calls. So events are parked before they are handed out, and a
-- lease is a parked event's time until it is due again.
--
-- Reads of a subscription take turns. ack() and fail() run in the application's transactions, so
-- they lock only their own events against other consumers.

-- Keeps dispatchers and operators from a subscription until this transaction ends, and returns it.
CREATE FUNCTION pgbarge_outbox.admit(mine text) RETURNS pgbarge_outbox.subscription
LANGUAGE plpgsql AS $$
DECLARE
  its pgbarge_outbox.subscription;
BEGIN
  PERFORM pgbarge_outbox.check_isolation();
  -- The block gives its locks back before seize(), or two consumers could deadlock there.
  BEGIN
    PERFORM pg_advisory_xact_lock_shared(1885826915, hashtext(mine));
    SELECT * INTO its FROM pgbarge_outbox.subscription WHERE name = mine;
    -- A dispatcher that starts now cannot claim these lanes.
    PERFORM FROM pgbarge_outbox.progress WHERE subscription = mine AND worker IS NULL FOR KEY SHARE;
    IF FOUND AND NOT EXISTS (SELECT FROM pgbarge_outbox.worker WHERE subscription = mine)
       AND NOT EXISTS (SELECT FROM pgbarge_outbox.receipt WHERE subscription = mine) THEN
      RETURN its;
    END IF;
    RAISE SQLSTATE 'PGOA1';
  EXCEPTION WHEN SQLSTATE 'PGOA1' THEN
    RETURN pgbarge_outbox.seize(mine);
  END;
END $$;

-- An open transaction that removes a strand's last event cannot see those just parked behind it. So
-- this keeps such an event until they are visible, or if it is too late, makes the next one due.
CREATE FUNCTION pgbarge_outbox.link_strands(mine text, entering int8[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  first record;
BEGIN
  FOR first IN SELECT strand, min(place) AS place FROM pgbarge_outbox.parked
               WHERE subscription = mine AND id = ANY (entering)
               GROUP BY strand HAVING count(due) = 0 LOOP
    PERFORM FROM pgbarge_outbox.parked
    WHERE subscription = mine
      AND id = (SELECT place FROM pgbarge_outbox.parked
                WHERE strand = first.strand AND place < first.place ORDER BY place DESC LIMIT 1)
    FOR KEY SHARE SKIP LOCKED;
    IF NOT FOUND THEN
      UPDATE pgbarge_outbox.parked SET due = clock_timestamp()
      WHERE subscription = mine AND id = first.place;
    END IF;
  END LOOP;
END $$;

-- Parks the next events of the log, and moves the subscription past them. Returns whether the log
-- has more.
CREATE FUNCTION pgbarge_outbox.park_next(mine text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  its pgbarge_outbox.subscription;
  share pgbarge_outbox.progress;
  settled_end int8;
  covered_end int8;
  gaps_end int8;
  passed int8multirange;
  entering int8[];
  has_more bool := false;
  late_xid int8;
BEGIN
  SELECT * INTO its FROM pgbarge_outbox.subscription WHERE name = mine;
  -- What had ended before this statement is visible to those that follow.
  settled_end := CASE WHEN pg_snapshot_xmin(pg_current_snapshot())::text::int8 > its.barrier
                      THEN its.barrier_end ELSE 0 END;
  FOR share IN SELECT * FROM pgbarge_outbox.progress WHERE subscription = mine LOOP
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}'),
           array_agg(id) FILTER (WHERE share.lanes >> lane & 1 = 1
                                   AND topic LIKE ANY (its.patterns)),
           CASE WHEN count(*) = 1000 THEN max(id) + 1 END
    INTO passed, entering, covered_end
    FROM (SELECT event.* FROM unnest(share.unfinished) ids,
          LATERAL (SELECT id, lane, topic FROM pgbarge_outbox.event
                   WHERE id >= lower(ids) AND id < upper(ids) ORDER BY id LIMIT 1000) event
          ORDER BY id LIMIT 1000) page;
    has_more := has_more OR covered_end IS NOT NULL;
    IF entering IS NOT NULL THEN
      PERFORM pgbarge_outbox.park(mine, entering, '{}', '{}', '{}', '{}', '{}', '{}');
      PERFORM pgbarge_outbox.link_strands(mine, entering);
    END IF;
    passed := passed + int8multirange(int8range(0, least(settled_end, covered_end)));
    UPDATE pgbarge_outbox.progress SET unfinished = unfinished - passed
    WHERE id = share.id AND unfinished && passed;
  END LOOP;

  SELECT max(upper(ids)) INTO gaps_end FROM pgbarge_outbox.progress, unnest(unfinished) ids
  WHERE subscription = mine AND upper(ids) < 9223372036854775807;
  -- A barrier that is far ahead has come from another server.
  IF gaps_end > settled_end AND (its.barrier IS NULL OR settled_end > 0
      OR its.barrier > pg_snapshot_xmax(pg_current_snapshot())::text::int8 + 100000) THEN
    -- The caller's xid may be older than a gap's. That of a subtransaction is assigned now.
    BEGIN
      UPDATE pgbarge_outbox.subscription SET barrier_end = gaps_end WHERE name = mine
      RETURNING xmin::text::int8 INTO late_xid;
    EXCEPTION WHEN OTHERS THEN
      RAISE;
    END;
    UPDATE pgbarge_outbox.subscription
    SET barrier = own + ((late_xid - own) & 4294967295)
    FROM CAST(pg_current_xact_id()::text AS int8) own WHERE name = mine;
  END IF;
  RETURN has_more;
END $$;

-- Stores the failed attempt of a parked event, after which it waits for another, or is dead.
CREATE FUNCTION pgbarge_outbox.store_failure(
    its pgbarge_outbox.subscription, event_id int8, attempts int, error text, retry_in interval)
RETURNS void LANGUAGE sql AS $$
  SELECT pgbarge_outbox.park(
      its.name, '{}', '{}', ARRAY[event_id],
      ARRAY[CASE WHEN attempts < its.max_attempts THEN 'retry'
                 WHEN its.block_key_when_dead THEN 'block' ELSE 'dead' END],
      ARRAY[attempts],
      ARRAY[coalesce(retry_in, least(its.first_retry_delay * 2 ^ least(attempts - 1, 24),
                                     its.longest_retry_delay) * (1 - random() / 2))],
      ARRAY[left(coalesce(error, ''), 2000)])
$$;

-- Hands out the oldest unfinished event of up to `max_events` keys, which nobody else gets for
-- `lease_time`. A lease that runs out is a failed attempt.
CREATE FUNCTION pgbarge_outbox.read(
    subscription text, max_events int DEFAULT 10, lease_time interval DEFAULT '30 seconds')
RETURNS TABLE (lease uuid, id int8, topic text, key text, payload text, headers jsonb,
               published timestamptz, attempt int)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  its pgbarge_outbox.subscription := pgbarge_outbox.admit(subscription);
  new_lease uuid := gen_random_uuid();
  taken int8[] := '{}';
  first record;
  asked timestamptz;
  has_read bool := false;
  has_more bool := true;
  has_died bool;
BEGIN
  IF (max_events >= 1 AND lease_time > '0') IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = 'max_events and lease_time must be positive',
      HINT = 'Give them as in read(''billing'', 10, ''30 seconds'').';
  END IF;
  SELECT tidied INTO its.tidied FROM pgbarge_outbox.subscription WHERE name = its.name
  FOR NO KEY UPDATE;
  PERFORM pgbarge_outbox.check_sequence();
  LOOP
    asked := clock_timestamp();
    has_died := false;
    FOR first IN SELECT id, attempts, lease FROM pgbarge_outbox.parked candidate
                 WHERE subscription = its.name AND due <= asked AND id <> ALL (taken)
                   AND id = (SELECT place FROM pgbarge_outbox.parked
                             WHERE strand = candidate.strand ORDER BY place LIMIT 1)
                 ORDER BY due LIMIT max_events - cardinality(taken) FOR UPDATE SKIP LOCKED LOOP
      IF first.lease IS NOT NULL AND first.attempts >= its.max_attempts THEN
        PERFORM pgbarge_outbox.store_failure(its, first.id, first.attempts, 'its lease ran out',
                                             '0');
        has_died := true;
      ELSE
        taken := taken || first.id;
      END IF;
    END LOOP;
    EXIT WHEN cardinality(taken) = max_events;
    CONTINUE WHEN has_died;
    EXIT WHEN NOT has_more OR (has_read AND taken <> '{}');
    has_more := pgbarge_outbox.park_next(its.name);
    has_read := true;
  END LOOP;

  RETURN QUERY
  WITH leased AS (
    UPDATE pgbarge_outbox.parked
    SET lease = new_lease, attempts = attempts + 1, due = clock_timestamp() + lease_time
    WHERE subscription = its.name AND id = ANY (taken)
    RETURNING lease, id, topic, key, payload, coalesce(headers, '{}'), at, attempts)
  SELECT * FROM leased ORDER BY id;

  IF (its.tidied BETWEEN asked - interval '1 second' AND asked) IS NOT TRUE THEN
    UPDATE pgbarge_outbox.subscription SET tidied = asked WHERE name = its.name;
    PERFORM pgbarge_outbox.remove_old_events();
  END IF;
END $$;

-- Locks an event and returns its attempts so far, or fails if it is no longer under this lease.
CREATE FUNCTION pgbarge_outbox.check_lease(mine text, its_lease uuid, event_id int8) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  made int;
BEGIN
  SELECT attempts INTO made FROM pgbarge_outbox.parked
  WHERE id = event_id AND subscription = mine AND lease = its_lease FOR UPDATE;
  IF NOT FOUND THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('event %s of subscription "%s" is not under this lease', event_id, mine),
      HINT = 'It was settled before, or its lease ran out and it was read again.';
  END IF;
  RETURN made;
END $$;

-- Finishes events. What else the transaction writes is committed once for each.
CREATE FUNCTION pgbarge_outbox.ack(subscription text, lease uuid, ids int8[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
  PERFORM pgbarge_outbox.admit(subscription);
  PERFORM pgbarge_outbox.check_lease(subscription, lease, id) FROM unnest(ids) id;
  PERFORM pgbarge_outbox.unpark(subscription, ids, '{}');
END $$;

-- Gives an event back. Unless it `uses_attempt`, it cannot die of this.
CREATE FUNCTION pgbarge_outbox.fail(
    subscription text, lease uuid, id int8, error text DEFAULT '', retry_in interval DEFAULT NULL,
    uses_attempt bool DEFAULT true)
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  its pgbarge_outbox.subscription := pgbarge_outbox.admit(subscription);
  made int := pgbarge_outbox.check_lease(subscription, lease, id);
BEGIN
  PERFORM pgbarge_outbox.store_failure(
      its, id, CASE WHEN uses_attempt IS FALSE THEN least(made, its.max_attempts) - 1 ELSE made END,
      error, retry_in);
END $$;
