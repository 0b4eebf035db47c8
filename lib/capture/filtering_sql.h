// The functions of capture that apply a reader's patterns: which tables it selects, and which of
// their rows and columns. install_sql.cc fills in the placeholders in braces.
#ifndef PGBARGE_LIB_CAPTURE_FILTERING_SQL_H_
#define PGBARGE_LIB_CAPTURE_FILTERING_SQL_H_

namespace pgbarge::capture {

inline constexpr const char* kFilteringSql = R"(
-- Each of a reader's patterns, and whether it matches a table by its name or an ancestor's. The kinds
-- are table, exclude, no data, rows (with a condition) and column (with a regular expression).
CREATE FUNCTION pgbarge_capture.rules(reader pgbarge_capture.active_readers, table_oid oid)
RETURNS TABLE (kind text, argument text, matches bool) LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN QUERY SELECT pattern.kind, pattern.argument, EXISTS (
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = ANY (table_oid || ARRAY(SELECT pg_partition_ancestors(table_oid)::oid))
              AND relname::text COLLATE "default" ~ name
              AND CASE schema WHEN '' THEN nspname = ANY (reader.search_path)
                  ELSE nspname::text COLLATE "default" ~ schema END)
        FROM jsonb_to_recordset(reader.patterns) pattern (kind text, schema text, name text, argument text);
END $f$;

-- Whether a reader selects a table and, `with_data`, its rows.
CREATE FUNCTION pgbarge_capture.selects(reader pgbarge_capture.active_readers, table_oid oid, with_data bool = false)
RETURNS bool LANGUAGE plpgsql STABLE AS $f$
BEGIN
    IF reader.patterns = '[]' THEN RETURN true; END IF;
    RETURN (SELECT NOT coalesce(bool_or(matches AND (kind = 'exclude' OR with_data AND kind = 'no data')), false)
                   AND coalesce(bool_or(matches) FILTER (WHERE kind = 'table'), true)
            FROM pgbarge_capture.rules(reader, table_oid));
END $f$;

-- The columns that a publication's column lists leave out.
CREATE FUNCTION pgbarge_capture.unlisted(publication oid) RETURNS TABLE (table_oid oid, number int2)
LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN QUERY SELECT attrelid, attnum FROM pg_publication_rel member JOIN pg_attribute ON attrelid = prrelid
        WHERE prpubid = publication AND {listed} IS NOT NULL AND attnum <> ALL ({listed})
          AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
END $f$;

-- The columns of a table that a reader is not to get.
CREATE FUNCTION pgbarge_capture.excluded_columns(reader pgbarge_capture.active_readers, relation oid)
RETURNS int2[] LANGUAGE plpgsql STABLE AS $f$
BEGIN
    IF NOT coalesce(reader.patterns @> '[{"kind": "column"}]', false) THEN RETURN '{}'; END IF;
    RETURN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND (
        attname::text COLLATE "default" ~ ANY (ARRAY(
            SELECT argument FROM pgbarge_capture.rules(reader, relation) WHERE kind = 'column' AND matches))
        OR attnum IN (SELECT number FROM pgbarge_capture.hidden
                      WHERE (publication, table_oid) = (reader.publication, relation))));
END $f$;

-- The column list that a table is to have, or null for none. A generated column could give away a
-- hidden one, so it is listed only if the key needs it.
CREATE FUNCTION pgbarge_capture.column_list(reader pgbarge_capture.active_readers, relation oid)
RETURNS int2[] LANGUAGE plpgsql AS $f$
DECLARE
    numbers int2[] := pgbarge_capture.excluded_columns(reader, relation);
BEGIN
    IF numbers = '{}' THEN RETURN NULL; END IF;
    INSERT INTO pgbarge_capture.hidden SELECT reader.publication, relation, unnest(numbers) ON CONFLICT DO NOTHING;
    RETURN ARRAY(SELECT attnum FROM pg_attribute
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attnum <> ALL (numbers)
          AND (attgenerated = '' OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000 AND EXISTS (
              SELECT FROM pg_index WHERE indrelid = relation AND (indisprimary OR indisreplident) AND attnum = ANY (indkey)))
        ORDER BY attnum);
END $f$;

-- Remembers the conditions that match a table now, and returns whether any is new to it.
CREATE FUNCTION pgbarge_capture.keep_conditions(reader pgbarge_capture.active_readers, relation oid)
RETURNS bool LANGUAGE plpgsql AS $f$
BEGIN
    IF NOT coalesce(reader.patterns @> '[{"kind": "rows"}]', false) THEN RETURN false; END IF;
    INSERT INTO pgbarge_capture.conditions
    SELECT reader.publication, relation, argument FROM pgbarge_capture.rules(reader, relation)
    WHERE kind = 'rows' AND matches
    EXCEPT SELECT * FROM pgbarge_capture.conditions WHERE table_oid = relation;
    RETURN FOUND;
END $f$;

-- Adds a table to a reader's publication, and returns whether its filter has allowed that. A condition is
-- the reader's own text, so it gets only the rights of the reader's role.
CREATE FUNCTION pgbarge_capture.add_member(reader pgbarge_capture.active_readers, relation oid, list int2[])
RETURNS bool LANGUAGE plpgsql AS $f$
DECLARE
    condition text := string_agg(DISTINCT '(' || kept.condition || ')', ' AND ') FROM pgbarge_capture.conditions kept
                      WHERE (publication, table_oid) = (reader.publication, relation);
    statement text := concat(
        format('ALTER PUBLICATION %I ADD TABLE ONLY %s',
               (SELECT pubname FROM pg_publication WHERE oid = reader.publication), relation::regclass),
        CASE WHEN list IS NOT NULL THEN format(' (%s)', (
            SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (list))) END,
        ' WHERE (' || condition || ')');
BEGIN
    IF condition IS NOT NULL THEN
        statement := format(
            'CREATE FUNCTION pgbarge_capture.%1$I() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS %2$L;
             ALTER FUNCTION pgbarge_capture.%1$I OWNER TO %3$I; SELECT pgbarge_capture.%1$I();
             DROP FUNCTION pgbarge_capture.%1$I',
            'add_' || pg_backend_pid(), format('BEGIN EXECUTE %L; END', statement), reader.role);
    END IF;
    PERFORM pgbarge_capture.run(statement);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    IF condition IS NULL AND list IS NULL AND SQLSTATE <> '55P03' THEN RAISE; END IF;
    RETURN false;
END $f$;

-- The addresses of those objects of a record that a reader's column lists hide.
CREATE FUNCTION pgbarge_capture.hidden_objects(reader pgbarge_capture.active_readers, body jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $f$
BEGIN
    RETURN (WITH columns (table_oid, number) AS (
            SELECT * FROM pgbarge_capture.unlisted(reader.publication)
            UNION SELECT table_oid, unnest(pgbarge_capture.excluded_columns(reader, table_oid))
            FROM jsonb_to_recordset(body -> 'tables') listed (oid int8), CAST(listed.oid AS oid) table_oid)
        SELECT jsonb_agg(ARRAY[catalog::int8, object::int8, part]) FROM ({hidden objects}) concealed
        WHERE (catalog, object, part) IN (
            SELECT * FROM jsonb_to_recordset(body -> 'objects') described (class oid, oid oid, sub int)));
END $f$;
)";

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_FILTERING_SQL_H_
