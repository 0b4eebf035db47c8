#include "lib/catalog/publications.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::catalog {
namespace {

constexpr const char* kUserTablesSql = R"(
    SELECT n.nspname, c.relname,
           c.relreplident <> 'f' AND i.indexrelid IS NULL,
           c.relreplident = 'f' AND EXISTS (
               SELECT FROM pg_attribute
               WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
           EXISTS (SELECT FROM pg_attribute
                   WHERE attrelid = c.oid AND attgenerated <> ''
                     AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1]))
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
        AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    WHERE c.relkind = 'r' AND c.relpersistence = 'p'
      AND n.nspname NOT IN ('pg_catalog', 'information_schema', $1)
      AND NOT EXISTS (
          SELECT FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
          WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'
            AND c.oid <> ALL (coalesce(e.extconfig, '{}')))
    ORDER BY 1, 2)";

}  // namespace

absl::StatusOr<std::map<std::string, Oid>> ListPublications(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query("SELECT pubname, oid FROM pg_publication", {}));
  std::map<std::string, Oid> publications;
  for (const pg::Row row : result.rows()) publications[row.Text(0)] = row.ObjectId(1);
  return publications;
}

absl::StatusOr<std::vector<PublishedTable>> ListPublishedTables(pg::Connection& connection,
                                                                const std::string& publication) {
  const bool has_column_lists = connection.server_version() >= 150000;
  const std::string sql = absl::StrFormat(R"(
      SELECT schemaname, tablename, attname
      FROM pg_publication_tables LEFT JOIN unnest(%s) attname ON true
      WHERE pubname = $1 AND schemaname <> $2 ORDER BY 1, 2)",
                                          has_column_lists ? "attnames" : "NULL::name[]");
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query(sql, {publication, std::string(kStateSchema)}));
  std::vector<PublishedTable> tables;
  for (const pg::Row row : result.rows()) {
    const TableName name = {.schema = row.Text(0), .name = row.Text(1)};
    if (tables.empty() || tables.back().name != name) tables.push_back({.name = name});
    if (!row.IsNull(2)) tables.back().columns.insert(row.Text(2));
  }
  return tables;
}

absl::StatusOr<std::vector<UserTable>> ListUserTables(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query(kUserTablesSql, {std::string(kStateSchema)}));
  std::vector<UserTable> tables;
  for (const pg::Row row : result.rows()) {
    UserTable& table = tables.emplace_back(UserTable{.name = {row.Text(0), row.Text(1)}});
    if (row.Bool(2)) {
      table.identity = UserTable::Identity::kMissing;
    } else if (row.Bool(3)) {
      table.identity = UserTable::Identity::kVirtualColumn;
    } else if (row.Bool(4) && connection.server_version() < 180000) {
      table.identity = UserTable::Identity::kGeneratedKey;
    }
  }
  return tables;
}

}  // namespace pgbarge::catalog
