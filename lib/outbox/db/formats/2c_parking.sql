-- Format 2, third part: the copies of parked and dead events have their topic.

-- The part of a checkpoint that concerns parked events. The last five arrays have an element for
-- each failure, whose fate is 'retry', 'suspect', 'dead' or 'block'.
CREATE OR REPLACE FUNCTION pgbarge_outbox.park(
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
        (subscription, id, strand, place, at, lane, topic, key, headers, payload)
    SELECT mine, id, pgbarge_outbox.strand(mine, topic, key, id), id, at, lane,
           topic, key, headers, payload
    FROM pgbarge_outbox.event WHERE id = ANY (entering) RETURNING strand)
  SELECT array_agg(DISTINCT strand), count(*) INTO strands, copied FROM copy;
  IF copied <> cardinality(entering) THEN
    RAISE serialization_failure USING MESSAGE = 'an event that it has read is no longer in the log';
  END IF;

  DELETE FROM pgbarge_outbox.dead WHERE subscription = mine AND id = ANY (leaving);
  FOR i IN 1 .. cardinality(failed) LOOP
    UPDATE pgbarge_outbox.parked
    SET attempts = counts[i], error = errors[i], suspect = fates[i] = 'suspect', lease = NULL,
        due = CASE fates[i] WHEN 'block' THEN 'infinity' ELSE clock_timestamp() + delays[i] END
    WHERE subscription = mine AND id = failed[i];
    CONTINUE WHEN fates[i] IN ('retry', 'suspect');
    INSERT INTO pgbarge_outbox.dead
    SELECT mine, id, at, lane, key, headers, payload, attempts, error, clock_timestamp(), topic
    FROM pgbarge_outbox.parked WHERE subscription = mine AND id = failed[i]
    ON CONFLICT DO NOTHING;
    IF fates[i] = 'dead' THEN
      leaving := leaving || failed[i];
    END IF;
  END LOOP;
  PERFORM pgbarge_outbox.unpark(mine, leaving, strands);
END $$;

-- Gives dead events a fresh set of attempts, or discards them. NULL `ids` means all. Returns how
-- many there were.
CREATE OR REPLACE FUNCTION pgbarge_outbox.release_dead(mine text, ids int8[], is_redrive bool)
RETURNS int8 LANGUAGE plpgsql AS $$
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
        (subscription, id, strand, place, at, lane, topic, key, headers, payload)
      SELECT mine, id, pgbarge_outbox.strand(mine, topic, key, id), id, at, lane,
             topic, key, headers, payload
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
