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

-- Whether a reader's --tables and --exclude-tables select a table, by its name or an ancestor's.
CREATE FUNCTION pgbarge_capture.selects(reader pgbarge_capture.active_readers, table_oid oid)
RETURNS bool LANGUAGE plpgsql STABLE AS $f$
BEGIN
    IF reader.patterns = '[]' THEN RETURN true; END IF;
    RETURN (SELECT NOT coalesce(bool_or(excludes AND matches), false)
                   AND coalesce(bool_or(matches) FILTER (WHERE NOT excludes), true)
        FROM jsonb_to_recordset(reader.patterns) pattern (excludes bool, schema text, name text),
        LATERAL (SELECT EXISTS (
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = ANY (table_oid || ARRAY(SELECT pg_partition_ancestors(table_oid)::oid))
              AND relname::text COLLATE "default" ~ name
              AND CASE schema WHEN '' THEN nspname = ANY (reader.search_path)
                  ELSE nspname::text COLLATE "default" ~ schema END)) m (matches));
END $f$;

-- Gives a table that pgbarge publishes a replica identity under which UPDATE and DELETE work: FULL
-- for as long as it has no key. Returns false if no identity would do.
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
        SELECT FROM pg_index WHERE indrelid = relation AND indisvalid AND indimmediate
          AND CASE coalesce(former, kind) WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
          AND (current_setting('server_version_num')::int >= 180000 OR NOT EXISTS (
              SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated <> ''
                AND attnum = ANY (indkey[0:indnkeyatts - 1]))))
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

-- Takes a table out of pgbarge's publications, and notes that no user has done so. Without this the
-- application's command would fail, so it waits longer than usual, though not for a deadlock.
CREATE FUNCTION pgbarge_capture.withdraw(relation oid) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '900ms' AS $f$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT m.oid, pubname FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = relation AND prpubid IN (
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
    joined oid[] := '{}';
BEGIN
    FOR reader IN SELECT * FROM pgbarge_capture.active_readers
                  WHERE patterns IS NOT NULL AND publication IN (SELECT oid FROM pg_publication) LOOP
        is_member := EXISTS (
            SELECT FROM pg_publication_rel WHERE prrelid = relation AND prpubid = reader.publication);
        CONTINUE WHEN NOT (is_member OR adds AND pgbarge_capture.selects(reader, relation));
        IF NOT pgbarge_capture.mend_identity(relation, command) THEN
            PERFORM pgbarge_capture.withdraw(relation);
            RETURN '{}';
        END IF;
        CONTINUE WHEN is_member OR NOT pg_try_advisory_xact_lock(6104, reader.publication::int);
        BEGIN
            PERFORM pgbarge_capture.run(format(
                'ALTER PUBLICATION %I ADD TABLE ONLY %s',
                (SELECT pubname FROM pg_publication WHERE oid = reader.publication),
                relation::regclass));
            joined := joined || reader.publication;
        EXCEPTION WHEN lock_not_available THEN
        END;
    END LOOP;
    RETURN joined;
END $f$;

-- Says for each reader that selects a table whether its changes are sent, and as which table's.
CREATE FUNCTION pgbarge_capture.readers_of(relation pg_class, joined oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN (SELECT jsonb_object_agg(slot, jsonb_build_object(
            'sent_as', CASE WHEN relation.relpersistence = 'p' THEN sent.oid::int8 END,
            'has_joined', publication = ANY (joined), 'member', member.oid::int8,
            'is_filtered', coalesce(to_jsonb(member) ->> 'prqual', to_jsonb(member) ->> 'prattrs')
                           IS NOT NULL))
        FROM pgbarge_capture.active_readers reader LEFT JOIN LATERAL ({sent as}) sent (oid) ON true
        LEFT JOIN pg_publication_rel member ON prrelid = sent.oid AND prpubid = publication
        WHERE sent.oid IS NOT NULL
           OR patterns IS NOT NULL AND pgbarge_capture.selects(reader, relation.oid));
END $f$;
)";

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_PUBLISHING_SQL_H_
