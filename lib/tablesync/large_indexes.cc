#include "lib/tablesync/large_indexes.h"

#include "lib/base/status.h"

namespace pgbarge::tablesync {

absl::StatusOr<LargeIndexes> ListLargeIndexes(pg::Connection& source) {
  // By the files, as the statistics may date from when the table was empty.
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(R"(
      WITH sized AS MATERIALIZED (
          SELECT i.*, pg_relation_size(indexrelid) / current_setting('block_size')::int AS pages
          FROM pg_index i JOIN pg_class c ON c.oid = indexrelid
          WHERE c.oid >= 16384 AND relkind = 'i' AND relpersistence = 'p'
            AND relnamespace <> 'pg_toast'::regnamespace)
      SELECT coalesce(k.tableoid, 'pg_class'::regclass::oid), coalesce(k.oid, indexrelid), pages,
             contype IN ('p', 'u')
                 AND NOT (condeferrable OR indisexclusion OR indisclustered OR indisreplident),
             pg_get_indexdef(indexrelid) || ';',
             CASE WHEN k.oid IS NOT NULL THEN format(
                 'ALTER TABLE ONLY %s ADD CONSTRAINT %I %s USING INDEX %2$I;', indrelid::regclass,
                 conname, CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END) END
      FROM sized LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u', 'x')
      WHERE pages >= 50)",
                                                         {}));
  LargeIndexes indexes;
  for (const pg::Row row : result.rows()) {
    const bool is_plain_key = row.Bool(3);
    indexes[{row.ObjectId(0), row.ObjectId(1)}] = {.pages = row.Int(2),
                                                   .build_sql = is_plain_key ? row.Text(4) : "",
                                                   .adopt_sql = is_plain_key ? row.Text(5) : ""};
  }
  return indexes;
}

}  // namespace pgbarge::tablesync
