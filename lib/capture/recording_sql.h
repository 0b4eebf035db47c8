// The functions of capture that find what a command has changed, and write its record (record.h).
// install_sql.cc fills in the placeholders in braces.
//
// They keep their state in settings that last for the transaction, and that a rollback restores:
//   pgbarge_capture.commands   a letter for each command under way: e for an extension's, x for
//                              pgbarge's own, c for any other
//   pgbarge_capture.seen       the command ID of the transaction's last record
//   pgbarge_capture.rewritten  the tables that the current command has rewritten
//   pgbarge_capture.altered    the tables from which it has dropped something
//   pgbarge_capture.withdrawn  the tables that were taken out of a publication for it
//   pgbarge_capture.is_brief   whether descriptions leave out the texts that take a lock to print
//   pgbarge_capture.inline     the tables whose rows are to follow its record
#ifndef PGBARGE_LIB_CAPTURE_RECORDING_SQL_H_
#define PGBARGE_LIB_CAPTURE_RECORDING_SQL_H_

namespace pgbarge::capture {

inline constexpr const char* kRecordingSql = R"(
-- Whether this transaction has written a visible catalog row since its last record. The writer of
-- a visible row is still running only if it is this transaction.
CREATE FUNCTION pgbarge_capture.is_new(writer xid, command cid) RETURNS bool
LANGUAGE plpgsql COST 10000 AS $f$
DECLARE
    top int8 := pg_current_xact_id()::text;
    long int8 := top + ((writer::text::int8 - top) & 4294967295);
    horizon int8 := greatest(pg_snapshot_xmax(pg_current_snapshot())::text::int8, top);
BEGIN
    RETURN command::text::int8
           > coalesce(nullif(current_setting('pgbarge_capture.seen', true), ''), '-1')::int8
       AND CASE WHEN long >= horizon THEN long < horizon + 1000000
                ELSE pg_xact_status(long::text::xid8) = 'in progress' END;
END $f$;

-- Returns the list in one of the settings, and replaces it.
CREATE FUNCTION pgbarge_capture.swap(setting text, next oid[] DEFAULT '{}') RETURNS oid[]
LANGUAGE plpgsql AS $f$
DECLARE
    list oid[] := coalesce(nullif(current_setting('pgbarge_capture.' || setting, true), ''), '{}');
BEGIN
    PERFORM set_config('pgbarge_capture.' || setting, next::text, true);
    RETURN list;
END $f$;

CREATE FUNCTION pgbarge_capture.with_descendants(relations oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN ARRAY(WITH RECURSIVE tree (oid) AS (
        SELECT unnest(relations) UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid)
        TABLE tree);
END $f$;

CREATE FUNCTION pgbarge_capture.locked_relations(modes text = '^AccessExclusive') RETURNS oid[]
LANGUAGE sql AS $f$
    SELECT ARRAY(SELECT relation FROM pg_lock_status()
                 WHERE pid = pg_backend_pid() AND mode ~ modes AND relation >= 16384)
$f$;

-- The objects of some relations that this command has written, and all objects of `whole` ones.
CREATE FUNCTION pgbarge_capture.parts(relations oid[], whole oid[])
RETURNS TABLE (catalog oid, object oid, part int) LANGUAGE plpgsql AS $f$
BEGIN
    RETURN QUERY
    SELECT 1259::oid, attrelid, attnum::int FROM pg_attribute
    WHERE attrelid = ANY (relations) AND attnum > 0 AND (attrelid = ANY (whole) OR {is new})
    UNION SELECT 1259, adrelid, adnum FROM pg_attrdef WHERE adrelid = ANY (relations) AND {is new}
    UNION SELECT 1259, conrelid, conkey[1] FROM pg_constraint
    WHERE conrelid = ANY (relations) AND contype = 'n' AND {is new}
    UNION SELECT 1259, indexrelid, 0 FROM pg_index
    WHERE indrelid = ANY (relations) AND (indrelid = ANY (whole) OR {is new} OR (
        SELECT {is new} FROM pg_class WHERE oid = indexrelid))
    UNION SELECT tableoid, oid, 0 FROM pg_constraint
    WHERE conrelid = ANY (relations) AND (contype <> 'f' OR conparentid = 0)
      AND (conrelid = ANY (whole) OR {is new})
    UNION SELECT tableoid, oid, 0 FROM pg_trigger
    WHERE tgrelid = ANY (relations) AND (NOT tgisinternal OR tgconstraint = 0)
      AND (tgrelid = ANY (whole) OR {is new})
    UNION SELECT tableoid, oid, 0 FROM pg_rewrite
    WHERE ev_class = ANY (relations) AND (ev_class = ANY (whole) OR {is new})
    UNION SELECT tableoid, oid, 0 FROM pg_policy
    WHERE polrelid = ANY (relations) AND (polrelid = ANY (whole) OR {is new})
    UNION SELECT tableoid, oid, 0 FROM pg_statistic_ext
    WHERE stxrelid = ANY (relations) AND (stxrelid = ANY (whole) OR {is new})
    -- The relations' sequences, and the foreign keys to them.
    UNION SELECT classid, objid, 0 FROM pg_depend
    WHERE refclassid = 1259 AND refobjid = ANY (relations) AND refobjsubid > 0 AND CASE classid
        WHEN 1259 THEN refobjid = ANY (whole) OR (SELECT {is new} FROM pg_class WHERE oid = objid)
                       OR (SELECT {is new} FROM pg_sequence WHERE seqrelid = objid)
        WHEN 2606 THEN (SELECT conparentid = 0 AND (refobjid = ANY (whole) OR {is new})
                        FROM pg_constraint WHERE oid = objid) END;
END $f$;

-- Publishes `relations` where that is due, and returns the part of a record that is about them.
-- `addresses` has further objects to describe. The command holds an exclusive lock on the tables in
-- `locked`, and has written all rows of those in `filled`.
CREATE FUNCTION pgbarge_capture.describe_relations(
    relations oid[], whole oid[], locked oid[], filled oid[], restored oid[], addresses int8[],
    adds bool, command text) RETURNS jsonb LANGUAGE plpgsql AS $f$
DECLARE
    relation pg_class;
    joined oid[];
    readers jsonb;
    size int8;
    budget int8 := 8388608;
    inline oid[] := '{}';
    signed oid[] := '{}';
    tables jsonb[] := '{}';
    parents oid[];
    unselected oid[] := '{}';
BEGIN
    FOR relation IN SELECT * FROM pg_class WHERE oid = ANY (relations) AND relkind IN ('r', 'p') LOOP
        joined := '{}';
        IF relation.relkind = 'r' AND relation.relpersistence = 'p' THEN
            joined := pgbarge_capture.publish(relation.oid, adds OR relation.oid = ANY (restored),
                                              command);
            IF relation.oid = ANY (restored) THEN joined := '{}'; END IF;
        END IF;
        IF joined <> '{}' THEN whole := whole || relation.oid; END IF;
        readers := coalesce(pgbarge_capture.readers_of(relation, joined), '{}');
        signed := signed || ARRAY(
            SELECT (value ->> 'sent_as')::oid FROM jsonb_each(readers) WHERE value ->> 'sent_as' <> '');
        size := CASE WHEN relation.relkind = 'r' AND relation.oid = ANY (locked)
                     THEN pg_relation_size(relation.oid) END;
        -- Every reader gets a record's rows, so there are none of a table that one of them may not see whole.
        IF size > 0 AND relation.oid = ANY (filled) AND readers @? '$.* ? (@.sent_as > 0)'
            AND NOT readers @? '$.* ? (@.is_filtered == true || @.sent_as == null)' THEN
            size := pg_table_size(relation.oid);
            IF size <= budget THEN
                budget := budget - size;
                inline := inline || relation.oid;
            END IF;
        END IF;
        -- A table that a reader selects needs its parents, even if the reader does not select them.
        IF relation.oid = ANY (whole) AND readers <> '{}' THEN
            parents := ARRAY(WITH RECURSIVE up (oid) AS (
                    SELECT relation.oid UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid)
                SELECT oid FROM up WHERE oid <> relation.oid);
            unselected := unselected || ARRAY(
                SELECT oid FROM pg_class c WHERE oid = ANY (parents) AND (command IS NULL OR EXISTS (
                    SELECT FROM pgbarge_capture.active_readers r
                    WHERE readers ? slot AND NOT coalesce(
                        CASE WHEN patterns IS NULL THEN pgbarge_capture.readers_of(c, '{}') ? slot
                             ELSE pgbarge_capture.selects(r, c.oid) END, false))));
        ELSE
            parents := '{}';
        END IF;
        tables := tables || jsonb_build_object(
            'oid', relation.oid::int8, 'name', relation.relname, 'readers', readers,
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = relation.relnamespace),
            'is_partitioned', relation.relkind = 'p', 'is_whole', relation.oid = ANY (whole),
            'ancestors', parents::int8[], 'is_filled', relation.oid = ANY (filled),
            'is_empty', size = 0 OR relation.relkind = 'p' AND relation.oid = ANY (filled),
            'is_inline', relation.oid = ANY (inline),
            -- The rewrite has just built the indexes, and so has counted the rows.
            'rows', (SELECT max(reltuples)::int8 FROM pg_index JOIN pg_class ON oid = indexrelid
                     WHERE indrelid = relation.oid AND relation.oid = ANY (filled) AND indisvalid
                       AND indpred IS NULL AND relam = 403 AND reltuples > 0),
            'indexes', ARRAY(SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
                             WHERE indrelid = relation.oid));
    END LOOP;
    PERFORM pgbarge_capture.swap('inline', inline);
    whole := whole || unselected;
    relations := relations || unselected;
    RETURN jsonb_build_object(
        'tables', tables,
        'signatures', (SELECT jsonb_object_agg(table_oid, signature)
                       FROM pgbarge_capture.signatures(signed)),
        'objects', ARRAY(
            SELECT description FROM (
                SELECT * FROM pgbarge_capture.parts(relations, whole)
                UNION SELECT 1259, oid, 0 FROM pg_class
                WHERE oid = ANY (relations) AND relkind <> 'f' AND (oid = ANY (whole) OR {is new})
                UNION SELECT addresses[i][1]::oid, addresses[i][2]::oid, addresses[i][3]::int
                FROM generate_subscripts(addresses, 1) i) found,
                pgbarge_capture.describe(catalog, object, part) description
            WHERE description IS NOT NULL ORDER BY object, part));
END $f$;

-- The objects whose privileges this command has changed. The server does not report them.
CREATE FUNCTION pgbarge_capture.granted() RETURNS int8[] LANGUAGE plpgsql
SET enable_seqscan = on AS $f$
BEGIN
    RETURN ARRAY(SELECT ARRAY[catalog::int8, object::int8, part] FROM (
        SELECT tableoid, oid, 0 FROM pg_class WHERE oid >= 16384 AND {is new}
        UNION ALL SELECT 1259, attrelid, attnum FROM pg_attribute
        WHERE attrelid >= 16384 AND attnum > 0 AND {is new}
        UNION ALL SELECT tableoid, oid, 0 FROM pg_proc WHERE oid >= 16384 AND {is new}
        UNION ALL SELECT tableoid, oid, 0 FROM pg_type WHERE oid >= 16384 AND {is new}
        UNION ALL SELECT tableoid, oid, 0 FROM pg_policy WHERE {is new}
        UNION ALL SELECT tableoid, oid, 0 FROM pg_namespace WHERE {is new})
        found (catalog, object, part));
END $f$;

-- Returns the record of what the command has created or altered, or null if that is nothing.
CREATE FUNCTION pgbarge_capture.record_changes(tag text, command text) RETURNS jsonb
LANGUAGE plpgsql AS $f$
DECLARE
    rewritten oid[] := pgbarge_capture.swap('rewritten');
    restored oid[] := pgbarge_capture.swap('withdrawn');
    relations oid[] := pgbarge_capture.swap('altered') || restored;
    addresses int8[];
    created oid[];
    moved oid[] := '{}';
    parent oid;
    result jsonb;
BEGIN
    SELECT array_agg(ARRAY[classid::int8, objid::int8, objsubid]) FILTER (WHERE objid IS NOT NULL),
           array_agg(objid) FILTER (WHERE command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'))
    INTO addresses, created FROM pg_event_trigger_ddl_commands()
    WHERE NOT in_extension AND schema_name IS DISTINCT FROM 'pg_temp';
    IF tag IN ('GRANT', 'REVOKE', 'DROP OWNED', 'CREATE SCHEMA') THEN
        addresses := addresses || pgbarge_capture.granted();
    END IF;
    IF tag IN ('ALTER DEFAULT PRIVILEGES', 'DROP OWNED', 'DROP SCHEMA') THEN
        addresses := addresses || '{{826, 0, 0}}'::int8[];
    ELSIF tag IN ('CREATE EXTENSION', 'ALTER EXTENSION') THEN
        addresses := addresses || ARRAY(
            SELECT ARRAY[tableoid::int8, oid::int8, 0] FROM pg_extension WHERE {is new}
            UNION ALL SELECT ARRAY[tableoid::int8, oid::int8, 0] FROM pg_namespace WHERE {is new});
    END IF;
    IF coalesce(cardinality(addresses), 0) = 0 AND relations = '{}' THEN RETURN NULL; END IF;

    relations := ARRAY(SELECT oid FROM pg_class WHERE relpersistence <> 't' AND oid = ANY (
        relations || ARRAY(
            SELECT unnest(CASE addresses[i][1]
                WHEN 1259 THEN ARRAY[object, (SELECT indrelid FROM pg_index WHERE indexrelid = object)]
                WHEN 2606 THEN ARRAY(SELECT conrelid FROM pg_constraint WHERE oid = object)
                WHEN 2620 THEN ARRAY(SELECT tgrelid FROM pg_trigger WHERE oid = object)
                WHEN 1247 THEN ARRAY(SELECT typrelid FROM pg_type WHERE oid = object) END)
            FROM generate_subscripts(addresses, 1) i, CAST(addresses[i][2] AS oid) object))
        AND relnamespace::regnamespace::text !~ '^pgbarge(_capture)?$' AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 1259 AND objid = pg_class.oid AND deptype = 'e'));
    IF tag ~ 'DOMAIN' THEN
        addresses := addresses || ARRAY(
            SELECT ARRAY[tableoid::int8, oid::int8, 0] FROM generate_subscripts(addresses, 1) i,
                pg_constraint WHERE contypid = addresses[i][2]::oid AND {is new});
    END IF;

    -- The command has reached a parent's children if it has changed the parent's own parts. If not,
    -- it may have attached or detached one, and the thousands of others are left unread.
    FOR parent IN SELECT oid FROM pg_class WHERE oid = ANY (relations) AND tag <> 'COMMENT'
                    AND (relhassubclass OR relkind = 'p') AND oid <> ALL (coalesce(created, '{}'))
                  ORDER BY relkind LOOP
        moved := moved || ARRAY(
            SELECT inhrelid FROM pg_inherits WHERE inhparent = parent AND {is new});
        IF (SELECT relkind = 'r' FROM pg_class WHERE oid = parent) OR EXISTS (
            SELECT FROM pgbarge_capture.parts(ARRAY[parent], '{}')) THEN
            relations := relations || pgbarge_capture.with_descendants(ARRAY[parent]);
        END IF;
        IF moved = '{}' AND tag = 'ALTER TABLE' THEN
            moved := ARRAY(SELECT oid FROM pg_class
                           WHERE oid = ANY (pgbarge_capture.locked_relations()) AND relkind IN ('r', 'p')
                             AND NOT relispartition AND oid <> ALL (relations) AND {is new});
        END IF;
    END LOOP;
    moved := CASE WHEN tag ~ '^ALTER' THEN pgbarge_capture.with_descendants(moved) ELSE '{}' END;
    relations := relations || moved;

    -- An older snapshot would show catalog rows that other transactions have replaced since.
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') AND EXISTS (
        SELECT FROM (SELECT xmax FROM pg_class WHERE oid = ANY (relations)
                     UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = ANY (relations)
                     UNION ALL SELECT xmax FROM pg_constraint WHERE conrelid = ANY (relations)
                     UNION ALL SELECT xmax FROM pg_enum WHERE enumtypid = ANY (addresses::oid[])
                     UNION ALL SELECT xmax FROM pg_type WHERE oid = ANY (addresses::oid[])
                     UNION ALL SELECT xmax FROM pg_proc WHERE oid = ANY (addresses::oid[])) rows
        WHERE CASE WHEN xmax::text <> '0' THEN pg_xact_status((pg_current_xact_id()::text::int8
            - age(xmax) + age(pg_current_xact_id()::xid))::text::xid8) = 'committed' END)
    THEN
        RAISE 'its transaction is not READ COMMITTED, and the object was altered after it had begun';
    END IF;

    created := coalesce(created, '{}');
    PERFORM set_config('pgbarge_capture.is_brief', (tag IN ('GRANT', 'REVOKE', 'COMMENT'))::text, true);
    result := pgbarge_capture.describe_relations(
        relations, created || moved, created || rewritten || moved, created || rewritten, restored,
        addresses, tag ~ '^(CREATE|ALTER) TABLE|^SELECT INTO|^CREATE SCHEMA', command);

    -- A table's signature also covers the labels and fields of its columns' types.
    IF tag = 'ALTER TYPE' AND command ~* 'rename|attribute' THEN
        result := result || jsonb_build_object('signatures', (
            SELECT jsonb_object_agg(table_oid, signature) FROM pgbarge_capture.signatures(ARRAY(
                WITH RECURSIVE users (catalog, object) AS (
                    SELECT addresses[i][1]::oid, addresses[i][2]::oid
                    FROM generate_subscripts(addresses, 1) i
                    UNION SELECT next.* FROM users, LATERAL (
                        SELECT classid, objid FROM pg_depend
                        WHERE refclassid = catalog AND refobjid = object AND classid IN (1247, 1259)
                        UNION ALL SELECT 1247, reltype FROM pg_class
                        WHERE catalog = 1259 AND oid = object) next)
                SELECT object FROM users WHERE catalog = 1259))));
    END IF;
    RETURN CASE WHEN result -> 'objects' <> '[]' OR result -> 'tables' <> '[]' THEN result END;
END $f$;

-- Returns the record of what the command has dropped, or null if that is nothing.
CREATE FUNCTION pgbarge_capture.record_drops() RETURNS jsonb LANGUAGE plpgsql AS $f$
DECLARE
    dropped jsonb;
    altered oid[];
    has_index bool;
    has_table bool;
BEGIN
    SELECT jsonb_agg(jsonb_build_object(
               'class', classid::int8, 'oid', objid::int8, 'sub', objsubid, 'type', object_type,
               'identity', object_identity, 'is_named', original)),
           array_agg(CASE object_type WHEN 'table column' THEN objid WHEN 'table constraint' THEN (
               SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE nspname = address_names[1]::name AND relname = address_names[2]::name) END),
           bool_or(object_type = 'index'), bool_or(object_type = 'table')
    INTO dropped, altered, has_index, has_table FROM pg_event_trigger_dropped_objects()
    WHERE NOT is_temporary AND object_identity !~ '( on | for |^)pg_temp[._]'
      AND object_type !~ '^(toast table|publication|subscription)'
      AND (normal AND NOT original OR object_type <> 'default value');
    IF dropped IS NULL THEN RETURN NULL; END IF;
    -- A table may have lost the index of its replica identity, or a partition that is sent as it.
    IF has_table AND EXISTS (SELECT FROM pg_publication WHERE pubviaroot)
        OR has_index AND NOT has_table THEN
        altered := altered || ARRAY(
            SELECT oid FROM pg_class
            WHERE oid = ANY (pgbarge_capture.locked_relations('^(Access|ShareUpdate)Exclusive'))
              AND (relreplident = 'i' OR has_table AND relkind = 'p'));
    END IF;
    PERFORM pgbarge_capture.swap('altered', array_remove(altered, NULL));
    RETURN jsonb_build_object('dropped', dropped);
END $f$;

-- A publication forbids SET UNLOGGED, and a filter forbids dropping or retyping the columns that it names.
-- So each table that the text may mean is taken out first.
CREATE FUNCTION pgbarge_capture.make_way(command text, only_filtered bool) RETURNS void
LANGUAGE plpgsql AS $f$
DECLARE
    words text[] := regexp_split_to_array(lower(command), '[\s.,;''"()*]+');
    relations oid[] := ARRAY(
        WITH RECURSIVE family (member_table, relative) AS (
            SELECT prrelid, prrelid FROM pg_publication_rel member WHERE NOT only_filtered OR {is filtered}
            UNION SELECT member_table, inhparent FROM family JOIN pg_inherits ON inhrelid = relative WHERE only_filtered)
        SELECT DISTINCT member_table FROM family JOIN pg_class ON oid = relative
        WHERE relname = ANY (words::name[]) OR strpos(command, '"' || replace(relname, '"', '""') || '"') > 0);
    withdrawn oid[] := '{}';
    relation oid;
BEGIN
    FOREACH relation IN ARRAY relations LOOP
        BEGIN
            PERFORM pgbarge_capture.withdraw(relation);
            withdrawn := withdrawn || relation;
        EXCEPTION WHEN lock_not_available THEN
        END;
    END LOOP;
    PERFORM pgbarge_capture.swap('withdrawn', withdrawn);
END $f$;

CREATE FUNCTION pgbarge_capture.put_record(body jsonb, tag text) RETURNS int8 LANGUAGE plpgsql AS $f$
BEGIN
    RETURN pgbarge_capture.put('record', (body || jsonb_build_object(
        'tag', tag, 'slots', ARRAY(SELECT slot FROM pgbarge_capture.active_readers), 'hidden', (
            SELECT jsonb_object_agg(slot, pgbarge_capture.hidden_objects(r, body)) FROM pgbarge_capture.active_readers r
            WHERE body ? 'objects' AND CASE WHEN patterns IS NULL THEN EXISTS (SELECT FROM pgbarge_capture.unlisted(publication))
                                       ELSE patterns @> '[{"kind": "column"}]' END)))::text);
END $f$;

-- `context` has more than one line if the command comes from a function or a DO block.
CREATE FUNCTION pgbarge_capture.handle(event text, tag text, context text, path text, zone text,
                                       is_conforming text) RETURNS void
LANGUAGE plpgsql {settings} AS $f$
DECLARE
    commands text := coalesce(current_setting('pgbarge_capture.commands', true), '');
    outer_commands text := CASE event WHEN 'ddl_command_start' THEN commands ELSE left(commands, -1) END;
    command text := concat(context, ' ', current_query());
    result jsonb;
    command_id int8;
BEGIN
    PERFORM set_config('pgbarge_capture.commands', CASE event
        WHEN 'ddl_command_start' THEN commands || CASE WHEN tag ~ 'EXTENSION' THEN 'e' ELSE 'c' END
        WHEN 'ddl_command_end' THEN outer_commands ELSE commands END, true);
    IF outer_commands ~ '[ex]' OR tag ~ 'PUBLICATION|SUBSCRIPTION|REFRESH' THEN RETURN; END IF;
    IF event = 'ddl_command_start' THEN
        IF tag = 'ALTER TABLE' AND command ~* 'set\s+unlogged' THEN
            PERFORM pgbarge_capture.make_way(command, false);
        ELSIF tag = 'ALTER TABLE' AND command ~* '\m(drop|type)\M' AND EXISTS (
            SELECT FROM pgbarge_capture.active_readers WHERE patterns @? '$[*] ? (@.kind == "rows" || @.kind == "column")') THEN
            PERFORM pgbarge_capture.make_way(command, true);
        END IF;
        RETURN;
    ELSIF event = 'table_rewrite' THEN
        PERFORM pgbarge_capture.swap('rewritten', pgbarge_capture.swap('rewritten')
                                                  || pg_event_trigger_table_rewrite_oid());
        RETURN;
    END IF;
    IF NOT EXISTS (TABLE pgbarge_capture.active_readers) THEN RETURN; END IF;
    BEGIN
        result := CASE event WHEN 'sql_drop' THEN pgbarge_capture.record_drops()
                             ELSE pgbarge_capture.record_changes(tag, command) END;
    EXCEPTION WHEN OTHERS THEN
        result := jsonb_build_object('failure', SQLERRM);
    END;
    IF result IS NULL THEN RETURN; END IF;
    -- What has no description is sent as its text, if that can be told from the query's.
    IF (result -> 'objects' @> '[{"kind": "other"}]' OR tag = 'SECURITY LABEL')
        AND tag NOT IN ('COMMENT', 'GRANT', 'REVOKE', 'DROP OWNED')
        AND strpos(context, E'\n') = 0 AND is_conforming = 'on'
    THEN
        result := result || jsonb_build_object(
            'query', current_query(), 'search_path', path,
            'author', coalesce(nullif(current_setting('role'), 'none'), session_user));
    END IF;
    command_id := pgbarge_capture.put_record(result || jsonb_build_object('time_zone', zone), tag);
    -- A command within another leaves the outer one's earlier work still to be found.
    IF event = 'ddl_command_end' AND outer_commands = '' THEN
        PERFORM set_config('pgbarge_capture.seen', command_id::text, true);
    END IF;
END $f$;

-- This function has the author's search path, so it qualifies every name.
CREATE FUNCTION pgbarge_capture.on_event() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $f$
DECLARE
    context pg_catalog.text;
BEGIN
    GET DIAGNOSTICS context = PG_CONTEXT;
    PERFORM pgbarge_capture.handle(TG_EVENT, TG_TAG, context,
        pg_catalog.current_setting('search_path'), pg_catalog.current_setting('TimeZone'),
        pg_catalog.current_setting('standard_conforming_strings'));
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'pgbarge could not record this schema change: %', SQLERRM;
END $f$;

-- It fails outside an event trigger. Rows count only straight after a record that announces them.
CREATE FUNCTION pgbarge_capture.put_rows(is_last bool, body text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER {settings} AS $f$
BEGIN
    PERFORM FROM pg_event_trigger_ddl_commands();
    PERFORM pgbarge_capture.put(CASE WHEN is_last THEN 'end' ELSE 'rows' END, body);
END $f$;

-- Sends the rows that the record has announced, some pages at a time. Planning a query can run code
-- of the table's owner, so this has only the rights of the command's author.
CREATE FUNCTION pgbarge_capture.send_rows() RETURNS event_trigger LANGUAGE plpgsql {settings} AS $f$
DECLARE
    inline oid[] := nullif(nullif(current_setting('pgbarge_capture.inline', true), ''), '{}');
    sent int8[] := '{}';
    budget int8 := 67108864;
    relation oid;
    names json;
    query text;
    pages int;
    step int;
    rows text;
BEGIN
    IF inline IS NULL THEN RETURN; END IF;
    PERFORM set_config('pgbarge_capture.inline', '', true);
    FOREACH relation IN ARRAY inline LOOP
        BEGIN
            SELECT coalesce(json_agg(attname ORDER BY attnum), '[]'), format(
                'SELECT json_agg(ARRAY[%s]::text[]) FROM ONLY %s t WHERE t.ctid >= $1 AND t.ctid < $2',
                string_agg(format('CASE num_nulls(t.%1$I) WHEN 0 THEN concat(t.%1$I) END', attname),
                           ', ' ORDER BY attnum), relation::regclass)
            INTO names, query FROM pg_attribute
            WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
            pages := pg_relation_size(relation) / current_setting('block_size')::int;
            step := CASE WHEN pg_table_size(relation) > 2 * pg_relation_size(relation) THEN 1 ELSE 32 END;
            FOR page IN 0 .. pages - 1 BY step LOOP
                EXECUTE query INTO rows USING format('(%s,0)', page)::tid, format('(%s,0)', page + step)::tid;
                CONTINUE WHEN rows IS NULL;
                budget := budget - octet_length(rows);
                IF budget < 0 THEN RAISE 'the rows are too large as text'; END IF;
                PERFORM pgbarge_capture.put_rows(false, json_build_object(
                    'table', relation::int8, 'columns', names)::text || E'\n' || rows);
            END LOOP;
            sent := sent || relation::int8;
        EXCEPTION WHEN OTHERS THEN
        END;
    END LOOP;
    PERFORM pgbarge_capture.put_rows(true, to_json(sent)::text);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'pgbarge could not record the rows of this schema change: %', SQLERRM;
END $f$;

-- Publishes a table that a reader has found without a record, and describes it in one. Returns
-- that reader's entry, as readers_of() gives it.
CREATE FUNCTION pgbarge_capture.announce(slot name, relation oid) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER {settings} AS $f$
DECLARE
    tree oid[] := ARRAY(SELECT relation UNION SELECT relid FROM pg_partition_tree(relation));
    result jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relation AND relpersistence = 'p') THEN
        RETURN NULL;
    END IF;
    EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', relation::regclass);
    result := pgbarge_capture.describe_relations(tree, tree, '{}', '{}', '{}', NULL, true, NULL);
    PERFORM pgbarge_capture.put_record(result, 'ALTER PUBLICATION');
    RETURN (SELECT entry -> 'readers' -> slot::text FROM jsonb_array_elements(result -> 'tables') entry
            WHERE (entry ->> 'oid')::oid = relation);
END $f$;
)";

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_RECORDING_SQL_H_
