--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: pgbarge_outbox; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA pgbarge_outbox;


--
-- Name: check_event(text, text, text, jsonb); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.check_event(topic text, payload text, key text, headers jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


--
-- Name: checkpoint(uuid, bigint[], bigint[], boolean[], integer[], int8multirange[], bigint[], bigint[], bigint[], bigint[], text[], integer[], interval[], text[]); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.checkpoint(me uuid, replaced bigint[], new_lanes bigint[], kept boolean[], new_takeovers integer[], new_unfinished int8multirange[], receipts bigint[], entering bigint[], leaving bigint[], failed bigint[], fates text[], counts integer[], delays interval[], errors text[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: progress; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.progress (
    id bigint NOT NULL,
    lanes bigint NOT NULL,
    worker uuid,
    takeovers integer NOT NULL,
    subscription text NOT NULL,
    unfinished int8multirange NOT NULL
);


--
-- Name: claim(uuid); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.claim(me uuid) RETURNS SETOF pgbarge_outbox.progress
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: enlist(text, text, uuid, interval); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.enlist(mine text, wanted_topic text, earlier uuid, lease interval) RETURNS uuid
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: fence(uuid); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.fence(me uuid) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
  mine text;
BEGIN
  SELECT subscription INTO mine FROM pgbarge_outbox.worker WHERE id = me FOR KEY SHARE;
  IF NOT FOUND THEN
    RAISE serialization_failure USING MESSAGE = 'its lease ran out, and its lanes were taken over';
  END IF;
  RETURN mine;
END $$;


--
-- Name: is_spent(integer); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.is_spent(which integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM (SELECT id, at FROM pgbarge_outbox.event WHERE slot = which
                 ORDER BY id DESC LIMIT 1) newest, pgbarge_outbox.ring
    WHERE newest.at > clock_timestamp() - retention
       OR newest.id >= (SELECT min(lower(unfinished)) FROM pgbarge_outbox.progress));
END $$;


--
-- Name: key_hash(text, text); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.key_hash(topic text, key text) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
  SELECT (hashtextextended(key COLLATE "C", hashtextextended(topic COLLATE "C", 0)) >> 32)::int4
$$;


--
-- Name: may_lock_key(integer); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.may_lock_key(hash integer) RETURNS boolean
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
  token text := lpad(to_hex(hash), 8, '0') || ',';
  locked text := coalesce(current_setting('pgbarge_outbox.locked', true), '');
BEGIN
  RETURN CASE WHEN strpos(locked, token) > 0 THEN true
              WHEN octet_length(locked) >= 64 * 9 THEN false
              ELSE set_config('pgbarge_outbox.locked', locked || token, true) IS NOT NULL END;
END $$;


--
-- Name: park(text, bigint[], bigint[], bigint[], text[], integer[], interval[], text[]); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.park(mine text, entering bigint[], leaving bigint[], failed bigint[], fates text[], counts integer[], delays interval[], errors text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: publish(text, text, text, jsonb, text, interval); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.publish(topic text, payload text, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, dedupe_key text DEFAULT NULL::text, dedupe_for interval DEFAULT '24:00:00'::interval) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: publish_batch(text[], text[], text[], jsonb[], text[], interval[]); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.publish_batch(topics text[], payloads text[], keys text[] DEFAULT NULL::text[], headers jsonb[] DEFAULT NULL::jsonb[], dedupe_keys text[] DEFAULT NULL::text[], dedupe_for interval[] DEFAULT NULL::interval[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: release_dead(text, bigint[], boolean); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.release_dead(mine text, ids bigint[], is_redrive boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: renew(uuid, interval); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.renew(me uuid, lease interval) RETURNS integer
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: retire(uuid, boolean); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.retire(gone uuid, is_takeover boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  DELETE FROM pgbarge_outbox.worker WHERE id = gone;
  UPDATE pgbarge_outbox.progress SET worker = NULL, takeovers = takeovers + is_takeover::int
  WHERE worker = gone;
END $$;


--
-- Name: strand(text, text, bigint); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.strand(subscription text, key text, id bigint) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
  SELECT length(subscription)::text || ' ' || subscription || coalesce('k' || key, 'i' || id::text)
$$;


--
-- Name: turn_ring(); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.turn_ring() RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: unpark(text, bigint[], text[]); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.unpark(mine text, ids bigint[], strands text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  WITH gone AS (DELETE FROM pgbarge_outbox.parked WHERE subscription = mine AND id = ANY (ids)
                RETURNING strand)
  SELECT strands || array_agg(DISTINCT strand) INTO strands FROM gone;
  UPDATE pgbarge_outbox.parked SET due = clock_timestamp()
  WHERE subscription = mine AND due IS NULL AND id = ANY (ARRAY(
      SELECT (SELECT place FROM pgbarge_outbox.parked WHERE strand = touched ORDER BY place LIMIT 1)
      FROM unnest(strands) touched));
END $$;


--
-- Name: unsubscribe(text); Type: FUNCTION; Schema: pgbarge_outbox; Owner: -
--

CREATE FUNCTION pgbarge_outbox.unsubscribe(mine text) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: dead; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.dead (
    subscription text NOT NULL,
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    lane smallint NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL,
    attempts integer NOT NULL,
    error text NOT NULL,
    died timestamp with time zone NOT NULL
);


--
-- Name: dedupe; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.dedupe (
    digest uuid NOT NULL,
    expires timestamp with time zone NOT NULL
);


--
-- Name: event; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.event (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    slot smallint NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL
)
PARTITION BY LIST (slot);


--
-- Name: event_0; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.event_0 (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    slot smallint NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL
);


--
-- Name: event_1; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.event_1 (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    slot smallint NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL
);


--
-- Name: event_2; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.event_2 (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    slot smallint NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL
);


--
-- Name: event_3; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.event_3 (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    slot smallint NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL
);


--
-- Name: event_id; Type: SEQUENCE; Schema: pgbarge_outbox; Owner: -
--

CREATE SEQUENCE pgbarge_outbox.event_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: parked; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.parked (
    subscription text NOT NULL,
    id bigint NOT NULL,
    strand text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    lane smallint NOT NULL,
    key text,
    headers jsonb,
    payload text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    suspect boolean DEFAULT false NOT NULL,
    due timestamp with time zone
);


--
-- Name: subscription; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.subscription (
    name text NOT NULL,
    topic text NOT NULL
);


--
-- Name: pending; Type: VIEW; Schema: pgbarge_outbox; Owner: -
--

CREATE VIEW pgbarge_outbox.pending AS
 SELECT subscription.name AS subscription,
    event.id,
    event.at
   FROM (pgbarge_outbox.subscription
     JOIN pgbarge_outbox.progress ON ((progress.subscription = subscription.name))),
    LATERAL unnest(progress.unfinished) ids(ids),
    LATERAL ( SELECT event_1.id,
            event_1.at
           FROM pgbarge_outbox.event event_1
          WHERE ((event_1.id >= lower(ids.ids)) AND (event_1.id < upper(ids.ids)) AND (event_1.topic = subscription.topic) AND (((progress.lanes >> (event_1.lane)::integer) & (1)::bigint) = 1))
         OFFSET 0) event;


--
-- Name: progress_id_seq; Type: SEQUENCE; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE pgbarge_outbox.progress ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pgbarge_outbox.progress_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: receipt; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.receipt (
    subscription text NOT NULL,
    id bigint NOT NULL,
    lane smallint NOT NULL
);


--
-- Name: ring; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.ring (
    only_row boolean DEFAULT true NOT NULL,
    slot smallint NOT NULL,
    turned timestamp with time zone NOT NULL,
    retention interval NOT NULL,
    CONSTRAINT ring_only_row_check CHECK (only_row)
);


--
-- Name: version; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.version (
    version integer NOT NULL
);


--
-- Name: worker; Type: TABLE; Schema: pgbarge_outbox; Owner: -
--

CREATE TABLE pgbarge_outbox.worker (
    id uuid NOT NULL,
    subscription text NOT NULL,
    expires timestamp with time zone NOT NULL
);


--
-- Name: event_0; Type: TABLE ATTACH; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event ATTACH PARTITION pgbarge_outbox.event_0 FOR VALUES IN ('0');


--
-- Name: event_1; Type: TABLE ATTACH; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event ATTACH PARTITION pgbarge_outbox.event_1 FOR VALUES IN ('1');


--
-- Name: event_2; Type: TABLE ATTACH; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event ATTACH PARTITION pgbarge_outbox.event_2 FOR VALUES IN ('2');


--
-- Name: event_3; Type: TABLE ATTACH; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event ATTACH PARTITION pgbarge_outbox.event_3 FOR VALUES IN ('3');


--
-- Data for Name: dead; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.dead VALUES ('billing', 2, '2027-01-02 19:11:13.161298+00', 20, 'b', '{"h": "v"}', 'two', 1, 'the command exited with 1', '2027-01-02 19:11:13.187642+00');
INSERT INTO pgbarge_outbox.dead VALUES ('billing', 3, '2027-01-02 19:11:13.356514+00', 20, 'b', NULL, 'three', 1, 'the command exited with 1', '2027-01-02 19:11:13.407015+00');


--
-- Data for Name: dedupe; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.dedupe VALUES ('ef68f4a4-59a1-3464-3104-58baba6ac546', '2127-01-02 19:11:13.160287+00');


--
-- Data for Name: event_0; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.event_0 VALUES (1, '2027-01-02 19:11:12.869534+00', 0, 6, 'orders', 'a', NULL, 'one');
INSERT INTO pgbarge_outbox.event_0 VALUES (2, '2027-01-02 19:11:13.161298+00', 0, 20, 'orders', 'b', '{"h": "v"}', 'two');
INSERT INTO pgbarge_outbox.event_0 VALUES (3, '2027-01-02 19:11:13.356514+00', 0, 20, 'orders', 'b', NULL, 'three');
INSERT INTO pgbarge_outbox.event_0 VALUES (4, '2027-01-02 19:11:13.381661+00', 0, 20, 'orders', 'b', NULL, 'four');
INSERT INTO pgbarge_outbox.event_0 VALUES (5, '2027-01-02 19:11:13.571108+00', 0, 6, 'orders', 'a', NULL, 'five');
INSERT INTO pgbarge_outbox.event_0 VALUES (6, '2027-01-02 19:11:13.595198+00', 0, 20, 'orders', 'b', NULL, 'six');


--
-- Data for Name: event_1; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--



--
-- Data for Name: event_2; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--



--
-- Data for Name: event_3; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--



--
-- Data for Name: parked; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.parked VALUES ('billing', 4, '7 billingkb', 4, '2027-01-02 19:11:13.381661+00', 20, 'b', NULL, 'four', 0, NULL, false, NULL);
INSERT INTO pgbarge_outbox.parked VALUES ('billing', 3, '7 billingkb', 3, '2027-01-02 19:11:13.356514+00', 20, 'b', NULL, 'three', 1, 'the command exited with 1', false, 'infinity');


--
-- Data for Name: progress; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.progress OVERRIDING SYSTEM VALUE VALUES (10, 4294967295, NULL, 0, 'billing', '{[5,9223372036854775807)}');


--
-- Data for Name: receipt; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--



--
-- Data for Name: ring; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.ring VALUES (true, 0, '2027-01-02 19:11:12.828469+00', '24:00:00');


--
-- Data for Name: subscription; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.subscription VALUES ('billing', 'orders');


--
-- Data for Name: version; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--

INSERT INTO pgbarge_outbox.version VALUES (1);


--
-- Data for Name: worker; Type: TABLE DATA; Schema: pgbarge_outbox; Owner: -
--



--
-- Name: event_id; Type: SEQUENCE SET; Schema: pgbarge_outbox; Owner: -
--

SELECT pg_catalog.setval('pgbarge_outbox.event_id', 6, true);


--
-- Name: progress_id_seq; Type: SEQUENCE SET; Schema: pgbarge_outbox; Owner: -
--

SELECT pg_catalog.setval('pgbarge_outbox.progress_id_seq', 10, true);


--
-- Name: dead dead_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.dead
    ADD CONSTRAINT dead_pkey PRIMARY KEY (id, subscription);


--
-- Name: dedupe dedupe_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.dedupe
    ADD CONSTRAINT dedupe_pkey PRIMARY KEY (digest);


--
-- Name: event_0 event_0_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event_0
    ADD CONSTRAINT event_0_pkey PRIMARY KEY (id);


--
-- Name: event_1 event_1_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event_1
    ADD CONSTRAINT event_1_pkey PRIMARY KEY (id);


--
-- Name: event_2 event_2_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event_2
    ADD CONSTRAINT event_2_pkey PRIMARY KEY (id);


--
-- Name: event_3 event_3_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.event_3
    ADD CONSTRAINT event_3_pkey PRIMARY KEY (id);


--
-- Name: parked parked_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (id, subscription);


--
-- Name: progress progress_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (id);


--
-- Name: receipt receipt_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.receipt
    ADD CONSTRAINT receipt_pkey PRIMARY KEY (id, subscription);


--
-- Name: ring ring_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.ring
    ADD CONSTRAINT ring_pkey PRIMARY KEY (only_row);


--
-- Name: subscription subscription_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.subscription
    ADD CONSTRAINT subscription_pkey PRIMARY KEY (name);


--
-- Name: version version_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (version);


--
-- Name: worker worker_pkey; Type: CONSTRAINT; Schema: pgbarge_outbox; Owner: -
--

ALTER TABLE ONLY pgbarge_outbox.worker
    ADD CONSTRAINT worker_pkey PRIMARY KEY (id);


--
-- Name: parked_strand_place_idx; Type: INDEX; Schema: pgbarge_outbox; Owner: -
--

CREATE INDEX parked_strand_place_idx ON pgbarge_outbox.parked USING btree (strand, place);


--
-- Name: parked_subscription_due_idx; Type: INDEX; Schema: pgbarge_outbox; Owner: -
--

CREATE INDEX parked_subscription_due_idx ON pgbarge_outbox.parked USING btree (subscription, due) WHERE (due IS NOT NULL);


--
-- Name: progress_subscription_idx; Type: INDEX; Schema: pgbarge_outbox; Owner: -
--

CREATE INDEX progress_subscription_idx ON pgbarge_outbox.progress USING btree (subscription) WHERE (worker IS NULL);


--
-- PostgreSQL database dump complete
--


