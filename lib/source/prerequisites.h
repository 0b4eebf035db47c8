// Queries for the settings and privileges that a source must have. Each selects a name, an object,
// a message and a fix for each requirement that is not met.
#ifndef PGBARGE_LIB_SOURCE_PREREQUISITES_H_
#define PGBARGE_LIB_SOURCE_PREREQUISITES_H_

namespace pgbarge::source {

// The hint for a replication connection that fails.
inline constexpr const char* kReplicationHint =
    "The role needs REPLICATION (ALTER ROLE ... REPLICATION), and max_wal_senders must leave room "
    "for one more.";

inline constexpr const char* kSourceSettingsSql = R"(
    SELECT 'wal_level', 'wal_level',
           format('the source has wal_level = %s, and must have logical',
                  current_setting('wal_level')),
           'Run ALTER SYSTEM SET wal_level = logical; on the source, and restart it.'
    WHERE current_setting('wal_level') <> 'logical'
    UNION ALL
    SELECT 'source_is_standby', 'source',
           'the source is a standby, which decodes only from PostgreSQL 16',
           'Give its primary as --source.'
    WHERE pg_is_in_recovery() AND current_setting('server_version_num')::int < 160000
    UNION ALL
    SELECT 'output_plugin', name, 'the source''s output_plugin_libraries does not allow pgoutput',
           'Add pgoutput to that setting.'
    FROM pg_settings WHERE name = 'output_plugin_libraries' AND setting !~ 'pgoutput')";

inline constexpr const char* kSynchronousStandbySql = R"(
    SELECT 'synchronous_standby', 'synchronous_standby_names',
           'the source''s synchronous_standby_names matches pgbarge, so its commits would wait '
           'for this reader',
           'List only the real standbys in that setting, by name.'
    FROM regexp_split_to_table(current_setting('synchronous_standby_names'), '["\s,()]+') name
    WHERE name <> '' AND lower(name) IN ('*', lower(current_setting('application_name')))
      AND NOT pg_is_in_recovery()
    LIMIT 1)";

// Checks for free replication slots. $1 is how many are needed.
inline constexpr const char* kFreeSlotsSql = R"(
    SELECT 'no_free_slot', 'max_replication_slots',
           format('%s of the source''s %s replication slots are taken, and this needs %s',
                  count(*), current_setting('max_replication_slots'), $1::int),
           format('Drop one, or run ALTER SYSTEM SET max_replication_slots = %s; on the source '
                  'and restart it.', count(*) + 4)
    FROM pg_replication_slots
    HAVING count(*) + $1::int > current_setting('max_replication_slots')::int)";

inline constexpr const char* kCreatePublicationSql = R"(
    SELECT 'missing_privilege', current_database()::text,
           format('role %I may not create a publication on the source', current_user),
           format('Run on the source: GRANT CREATE ON DATABASE %I TO %I;', current_database(),
                  current_user)
    WHERE NOT has_database_privilege(current_database(), 'CREATE')
    UNION ALL
    SELECT 'source_is_standby', 'source',
           'the source is a standby, where no publication can be created',
           'Give replicate its primary as --primary; or create one there, and give it as --publication.'
    WHERE pg_is_in_recovery())";

// Checks that the role may publish and alter the tables whose OIDs are in $1.
inline constexpr const char* kOwnershipSql = R"(
    SELECT 'missing_privilege', format('%s.%s', nspname, relname),
           format('role %I does not own table "%s.%s" on the source, so it may not publish or '
                  'alter it',
                  current_user, nspname, relname),
           CASE WHEN (SELECT rolsuper FROM pg_roles WHERE oid = relowner)
                THEN 'Give the table another owner; or leave it out with --exclude-tables'
                ELSE format('Run on the source: GRANT %s TO %I', relowner::regrole, current_user)
           END || '; or have the owner create a publication, and give it as --publication.'
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY ($1) AND NOT pg_has_role(relowner, 'USAGE')
    UNION ALL
    SELECT 'missing_privilege', nspname,
           format('role %I may not use schema "%s" on the source', current_user, nspname),
           format('Run on the source: GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user)
    FROM pg_namespace
    WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ($1))
        AND NOT has_schema_privilege(oid, 'USAGE'))";

// Finds the changes that the options of publication $1 leave out. These are only warnings.
inline constexpr const char* kPublicationSql = R"(
    SELECT 'actions_not_published', pubname::text,
           format('publication "%s" leaves out %s', pubname, concat_ws(', ',
               CASE WHEN NOT pubinsert THEN 'INSERT' END, CASE WHEN NOT pubupdate THEN 'UPDATE' END,
               CASE WHEN NOT pubdelete THEN 'DELETE' END,
               CASE WHEN NOT pubtruncate THEN 'TRUNCATE' END)),
           format('To get every change, run on the source: ALTER PUBLICATION %I SET '
                  '(publish = ''insert, update, delete, truncate'');', pubname)
    FROM pg_publication
    WHERE oid = $1 AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)
    UNION ALL
    SELECT 'published_via_root', pubname,
           format('publication "%s" has publish_via_partition_root, which does not send the '
                  'TRUNCATE of a partition', pubname),
           'Truncate only through the root, and give the root and its partitions the same replica '
           'identity.'
    FROM pg_publication WHERE oid = $1 AND pubviaroot)";

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PREREQUISITES_H_
