#include "lib/source/publications.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::source {
namespace {

constexpr const char* kJobTablesSql =
    "SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_cron'";

// Returns an SQL condition that is true if `reader` reads the table whose OID is the SQL expression
// `oid`.
std::string IsForSql(Reader reader, absl::string_view oid) {
  return reader == Reader::kConsumer ? "true" : absl::StrCat(oid, " NOT IN (", kJobTablesSql, ")");
}

constexpr const char* kUserTablesSql = R"(
    SELECT n.nspname, c.relname,
           c.relreplident <> 'f' AND i.indexrelid IS NULL,
           (c.relreplident = 'f' OR i.indexrelid IS NULL) AND EXISTS (
               SELECT FROM pg_attribute
               WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
           EXISTS (SELECT FROM pg_attribute
                   WHERE attrelid = c.oid AND attgenerated <> ''
                     AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])), c.oid
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
        AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND ($2::oid[] = '{}' OR c.oid = ANY ($2))
      AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'pgbarge_capture', $1)
      AND NOT EXISTS (
          SELECT FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
          WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'
            AND c.oid <> ALL (coalesce(e.extconfig, '{}')))
      AND %s AND ($3 OR c.oid NOT IN (%s))
    ORDER BY 1, 2)";

constexpr const char* kObjectsSql = R"(
    SELECT c.oid, format('table %I.%I', nspname, relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')
    UNION ALL SELECT oid, format('schema %I', nspname) FROM pg_namespace)";

}  // namespace

absl::StatusOr<std::map<std::string, Publication>> ListPublications(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT pubname, oid, pubinsert, pubupdate, pubdelete, pubtruncate,
             obj_description(oid, 'pg_publication'), xmin, puballtables
      FROM pg_publication)",
                                                             {}));
  std::map<std::string, Publication> publications;
  for (const pg::Row row : result.rows()) {
    publications[row.Text(0)] = {.oid = row.ObjectId(1),
                                 .xmin = row.Text(7),
                                 .inserts = row.Bool(2),
                                 .updates = row.Bool(3),
                                 .deletes = row.Bool(4),
                                 .truncates = row.Bool(5),
                                 .comment = PublicationComment::Parse(row.Text(6)),
                                 .has_all_tables = row.Bool(8)};
  }
  return publications;
}

void CheckMayCreate(const std::map<std::string, Publication>& publications, const std::string& name,
                    bool is_wanted, const std::string& existing_slot, Findings& findings) {
  std::vector<std::string> others;
  for (const auto& [other, publication] : publications) {
    if (!publication.comment.is_ours() && other != catalog::kCaptureSchema) others.push_back(other);
    if (!absl::EqualsIgnoreCase(other, name)) continue;
    return findings.Block(
        "other_publication", name,
        Refusal(
            absl::StrFormat("the source has no publication \"%s\", but has \"%s\"", name, other),
            "Give --publication in that letter case, or choose a clearly different name."));
  }
  // Decoding looks a publication up as of each change, so it would not find one that was created
  // after the slot.
  if (!existing_slot.empty()) {
    findings.Block(
        "publication_missing", name,
        Refusal(absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not",
                                existing_slot, name),
                "Give as --publication one that is older than the slot, or use a new --slot."));
  } else if (!is_wanted) {
    findings.Block(
        "publication_missing", name,
        Refusal(
            absl::StrFormat("the source has no publication \"%s\"%s", name,
                            others.empty() ? "" : "; it has " + ListSome(others)),
            "Check the name in --publication. To have it created for the selected tables, with all "
            "their columns, pass --create-publication."));
  }
}

pg::Request PublishedObjectsRequest(int server_version, Oid publication) {
  std::string sql = R"(
      SELECT m.oid, prrelid, format('table %I.%I', nspname, relname) FROM pg_publication_rel m
      JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
      WHERE prpubid = $1)";
  if (server_version >= 150000) {
    sql += R"(
      UNION ALL SELECT m.oid, pnnspid, format('schema %I', nspname)
      FROM pg_publication_namespace m JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = $1)";
  }
  return {sql + " ORDER BY 1", {absl::StrCat(publication)}};
}

std::vector<PublishedObject> ParsePublishedObjects(const pg::Result& result) {
  return Collect(result.rows(), [](pg::Row row) {
    return PublishedObject{
        .oid = row.ObjectId(0), .object_oid = row.ObjectId(1), .name = row.Text(2)};
  });
}

absl::StatusOr<std::vector<PublishedObject>> ListPublishedObjects(pg::Connection& connection,
                                                                  Oid publication) {
  ASSIGN_OR_RETURN(
      const auto results,
      connection.QueryAll({PublishedObjectsRequest(connection.server_version(), publication)}));
  return ParsePublishedObjects(results.front());
}

absl::StatusOr<std::set<std::string>> FindStillExisting(pg::Connection& connection,
                                                        const std::vector<PublishedObject>& members,
                                                        bool also_by_name) {
  if (members.empty()) return std::set<std::string>();
  ASSIGN_OR_RETURN(
      const pg::Result result,
      connection.Query(
          absl::StrCat("SELECT name FROM (", kObjectsSql,
                       ") object WHERE oid = ANY ($1) OR $2 AND name = ANY ($3)"),
          {pg::ArrayLiteral(Collect(members, &PublishedObject::object_oid)),
           also_by_name ? "t" : "f", pg::ArrayLiteral(Collect(members, &PublishedObject::name))}));
  return result.Texts();
}

absl::StatusOr<std::set<Oid>> ListJobTables(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(kJobTablesSql, {}));
  return result.ObjectIds();
}

absl::StatusOr<std::vector<PublishedTable>> ListPublishedTables(pg::Connection& connection,
                                                                const std::string& publication,
                                                                Reader reader) {
  const bool has_column_lists = connection.server_version() >= 150000;
  const std::string sql = absl::StrFormat(
      R"(
      SELECT schemaname, tablename, attname, %s, c.oid, %s
      FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
      JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
      LEFT JOIN unnest(%s) attname ON true
      WHERE pubname = $1 AND schemaname NOT IN ('pgbarge_capture', $2) AND %s ORDER BY 1, 2)",
      has_column_lists ? "rowfilter" : "NULL",
      has_column_lists
          ? R"(c.oid IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                                 WHERE p.pubname = $1 AND prattrs IS NOT NULL))"
          : "false",
      has_column_lists ? "attnames" : "NULL::name[]", IsForSql(reader, "c.oid"));
  const std::string but_schema(reader == Reader::kReplication ? catalog::kStateSchema : "");
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(sql, {publication, but_schema}));
  std::vector<PublishedTable> tables;
  for (const pg::Row row : result.rows()) {
    const catalog::TableName name = {.schema = row.Text(0), .name = row.Text(1)};
    if (tables.empty() || tables.back().name != name) {
      tables.push_back({.name = name,
                        .row_filter = row.Text(3),
                        .oid = row.ObjectId(4),
                        .has_column_list = row.Bool(5)});
    }
    if (!row.IsNull(2)) tables.back().columns.insert(row.Text(2));
  }
  return tables;
}

absl::StatusOr<std::set<Oid>> ListPublishedOids(pg::Connection& connection,
                                                const std::string& publication) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      WITH RECURSIVE tree (oid) AS (
          SELECT relid FROM pg_get_publication_tables($1::text)
          UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
                JOIN pg_class c ON c.oid = inhrelid WHERE relispartition)
      TABLE tree)",
                                                             {publication}));
  return result.ObjectIds();
}

std::string SentAsSql(int server_version, absl::string_view publication, absl::string_view table) {
  constexpr const char* kBySchema = R"(
           OR (SELECT relnamespace FROM pg_class WHERE oid = family.relid) IN (
               SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = pub.oid))";
  return absl::StrFormat(R"(
      SELECT CASE WHEN pubviaroot THEN family.relid ELSE %2$s END
      FROM pg_publication pub, LATERAL (
          SELECT %2$s, 0 UNION ALL SELECT relid::oid, ordinality
          FROM pg_partition_ancestors(%2$s) WITH ORDINALITY) family (relid, level)
      WHERE pub.oid = %1$s AND (puballtables
           OR EXISTS (SELECT FROM pg_publication_rel listed
                      WHERE listed.prrelid = family.relid AND listed.prpubid = pub.oid OFFSET 0)%3$s)
      ORDER BY level DESC LIMIT 1)",
                         publication, table, server_version >= 150000 ? kBySchema : "");
}

absl::Status CheckIdentity(const UserTable& table, bool is_published) {
  if (table.identity == UserTable::Identity::kUsable) return absl::OkStatus();
  const std::string make_full =
      absl::StrFormat("pass --keyless=full, which runs: ALTER TABLE %s REPLICA IDENTITY FULL;",
                      table.name.Quoted());
  if (table.identity == UserTable::Identity::kGeneratedKey) {
    return Refusal(
        absl::StrFormat(
            "the key of table %s has a generated column, which this source does not send",
            table.name.ToString()),
        "Give it another key, or " + make_full);
  }
  if (table.identity == UserTable::Identity::kLacksFilterColumn) {
    return Refusal(absl::StrFormat("--where reads a column of table %s that is not in its replica "
                                   "identity, which would make its UPDATE and DELETE fail",
                                   table.name.ToString()),
                   "Give it a unique index that has those columns too, with REPLICA IDENTITY USING "
                   "INDEX; or " +
                       make_full);
  }
  const bool is_keyless = table.identity == UserTable::Identity::kMissing;
  return Refusal(
      absl::StrFormat("table %s has %s, so publishing it %s its UPDATE and DELETE fail",
                      table.name.ToString(),
                      is_keyless ? "no replica identity" : "no key and a virtual generated column",
                      is_published ? "makes" : "would make"),
      absl::StrCat("Give it a primary key that is not deferrable, with REPLICA IDENTITY DEFAULT",
                   is_keyless ? "; or " + make_full : "."));
}

absl::StatusOr<std::vector<UserTable>> ListUserTables(pg::Connection& connection,
                                                      const std::vector<Oid>& among,
                                                      Reader reader) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query(absl::StrFormat(kUserTablesSql, IsForSql(reader, "c.oid"),
                                                    kUnpublishableSql),
                                    {std::string(catalog::kStateSchema), pg::ArrayLiteral(among),
                                     reader == Reader::kConsumer ? "t" : "f"}));
  std::vector<UserTable> tables;
  for (const pg::Row row : result.rows()) {
    UserTable& table =
        tables.emplace_back(UserTable{.oid = row.ObjectId(5), .name = {row.Text(0), row.Text(1)}});
    if (row.Bool(3)) {
      table.identity = UserTable::Identity::kVirtualColumn;
    } else if (row.Bool(2)) {
      table.identity = UserTable::Identity::kMissing;
    } else if (row.Bool(4) && connection.server_version() < 180000) {
      table.identity = UserTable::Identity::kGeneratedKey;
    }
  }
  return tables;
}

}  // namespace pgbarge::source
