// The functions of capture that keep pgbarge's publications up to date, and that tell each reader
// what has become of a table. install_sql.cc fills in the placeholders in braces.
#ifndef PGBARGE_LIB_CAPTURE_PUBLISHING_SQL_H_
#define PGBARGE_LIB_CAPTURE_PUBLISHING_SQL_H_

namespace pgbarge::capture {

inline constexpr const char* kPublishingSql = R"(
-- Runs DDL of capture's own, which is not to be recorded.
CREATE FUNCTION pgbarge_capture.run(statement text) RETURNS void LANGUAGE plpgsql AS $f$
DECLARE
    commands text := coalesce(current_setting('pgbarge_capture.commands', true), '');
BEGIN
    PERFORM set_config('pgbarge_capture.commands', commands || 'x', true);
    EXECUTE statement;
    PERFORM set_config('pgbarge_capture.commands', commands, true);
END $f$;

-- Gives a table that pgbarge publishes a replica identity under which UPDATE and DELETE work: FULL
-- for as long as it has no key, or none with all columns of its row filters. Returns false if no identity would do.
CREATE FUNCTION pgbarge_capture.mend_identity(relation oid, command text) RETURNS bool
LANGUAGE plpgsql AS $f$
DECLARE
    kind "char" := relreplident FROM pg_class WHERE oid = relation;
    former "char" := i.kind FROM pgbarge_capture.identities i WHERE table_oid = relation;
BEGIN
    -- The application has chosen an identity of its own.
    IF former IS NOT NULL AND (kind <> 'f' OR command ~* 'replica\s+identity\s+full') THEN
        DELETE FROM pgbarge_capture.identities WHERE table_oid = relation;
        former := NULL;
    END IF;
    -- Before PostgreSQL 18, a generated column is not sent.
    IF EXISTS (
        SELECT FROM pg_index, LATERAL (SELECT indkey[0:indnkeyatts - 1]) identity (key)
        WHERE indrelid = relation AND indisvalid AND indimmediate
          AND NOT EXISTS (SELECT FROM pg_publication_rel member JOIN pgbarge_capture.active_readers ON publication = prpubid
                          WHERE prrelid = relation AND patterns IS NOT NULL AND NOT {key covers filter})
          AND CASE coalesce(former, kind) WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
          AND (current_setting('server_version_num')::int >= 180000 OR NOT EXISTS (
              SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated <> ''
                AND attnum = ANY (key))))
    THEN
        IF former = 'd' THEN
            PERFORM pgbarge_capture.run(
                format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', relation::regclass));
            DELETE FROM pgbarge_capture.identities WHERE table_oid = relation;
        END IF;
        RETURN true;
    END IF;
    IF EXISTS (SELECT FROM pg_attribute
               WHERE attrelid = relation AND attgenerated = 'v' AND NOT attisdropped) THEN
        RETURN false;
    END IF;
    IF kind <> 'f' THEN
        PERFORM pgbarge_capture.run(
            format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', relation::regclass));
        INSERT INTO pgbarge_capture.identities VALUES (relation, kind);
    END IF;
    RETURN true;
END $f$;

-- Takes a table out of pgbarge's publications, or only out of `publications`, and notes that no user has
-- done so. Without this the application's command would fail, so it waits longer than usual, though not
-- for a deadlock.
CREATE FUNCTION pgbarge_capture.withdraw(relation oid, publications oid[] = NULL) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '900ms' AS $f$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT m.oid, pubname FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = relation AND (publications IS NULL OR prpubid = ANY (publications)) AND prpubid IN (
            SELECT publication FROM pgbarge_capture.active_readers WHERE patterns IS NOT NULL)
    LOOP
        PERFORM pgbarge_capture.run(
            format('ALTER PUBLICATION %I DROP TABLE ONLY %s', member.pubname, relation::regclass));
        INSERT INTO pgbarge_capture.withdrawn VALUES (member.oid);
    END LOOP;
END $f$;

-- Mends the replica identity of a published table and, with `adds`, publishes one that a reader
-- selects. Returns the publications that it has joined. Only one transaction at a time can alter a
-- publication. Any other leaves its table for pgbarge to announce later.
CREATE FUNCTION pgbarge_capture.publish(relation oid, adds bool, command text) RETURNS oid[]
LANGUAGE plpgsql AS $f$
DECLARE
    reader pgbarge_capture.active_readers;
    is_member bool;
    has_reader bool := false;
    list int2[];
    joined oid[] := '{}';
BEGIN
    FOR reader IN SELECT * FROM pgbarge_capture.active_readers
                  WHERE patterns IS NOT NULL AND publication IN (SELECT oid FROM pg_publication) LOOP
        is_member := EXISTS (
            SELECT FROM pg_publication_rel WHERE prrelid = relation AND prpubid = reader.publication);
        CONTINUE WHEN NOT (is_member OR adds AND pgbarge_capture.selects(reader, relation, true));
        has_reader := true;
        list := pgbarge_capture.column_list(reader, relation);
        -- A table comes under a condition when it is attached or renamed, and then joins anew.
        IF pgbarge_capture.keep_conditions(reader, relation) AND is_member THEN
            PERFORM pgbarge_capture.withdraw(relation, ARRAY[reader.publication]);
            is_member := false;
        END IF;
        IF is_member THEN
            -- A column list has to follow the table's columns.
            CONTINUE WHEN list IS NULL OR EXISTS (
                SELECT FROM pg_publication_rel member WHERE (prrelid, prpubid) = (relation, reader.publication)
                  AND list <@ {listed} AND list @> {listed});
            PERFORM pgbarge_capture.withdraw(relation, ARRAY[reader.publication]);
            PERFORM pgbarge_capture.add_member(reader, relation, list);
        ELSIF pg_try_advisory_xact_lock(6104, reader.publication::int) THEN
            IF pgbarge_capture.add_member(reader, relation, list) THEN joined := joined || reader.publication; END IF;
        END IF;
    END LOOP;
    IF NOT has_reader THEN RETURN joined; END IF;
    IF NOT pgbarge_capture.mend_identity(relation, command) THEN
        PERFORM pgbarge_capture.withdraw(relation);
        RETURN '{}';
    END IF;
    -- No identity helps a column list that lacks a column of it.
    PERFORM pgbarge_capture.withdraw(relation, ARRAY[prpubid]) FROM pg_publication_rel member
    WHERE prrelid = relation AND {listed} IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_class JOIN pg_index ON indrelid = oid, LATERAL (SELECT indkey[0:indnkeyatts - 1]) identity (key)
        WHERE oid = relation AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
          AND {list covers key});
    RETURN joined;
END $f$;

-- Says for each reader that selects a table whether its changes are sent, and as which table's.
CREATE FUNCTION pgbarge_capture.readers_of(relation pg_class, joined oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN (SELECT jsonb_object_agg(slot, jsonb_build_object(
            'sent_as', CASE WHEN relation.relpersistence = 'p' THEN sent.oid::int8 END,
            'has_joined', publication = ANY (joined), 'member', member.oid::int8,
            'is_filtered', {is filtered}))
        FROM pgbarge_capture.active_readers reader LEFT JOIN LATERAL ({sent as}) sent (oid) ON true
        LEFT JOIN pg_publication_rel member ON prrelid = sent.oid AND prpubid = publication
        WHERE sent.oid IS NOT NULL
           OR patterns IS NOT NULL AND pgbarge_capture.selects(reader, relation.oid));
END $f$;
)";

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_PUBLISHING_SQL_H_
