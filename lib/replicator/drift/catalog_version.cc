#include "lib/replicator/drift/catalog_version.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::replicator {

absl::StatusOr<std::string> ReadCatalogVersion(pg::Connection& server) {
  std::string rows = R"(
      SELECT xmin FROM lasting
      UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND attrelid IN (SELECT oid FROM lasting)
      UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM lasting)
      UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = 0 OR conrelid IN (SELECT oid FROM lasting)
      UNION ALL SELECT xmin FROM pg_index WHERE indrelid IN (SELECT oid FROM lasting)
      UNION ALL SELECT xmin FROM pg_sequence WHERE seqrelid IN (SELECT oid FROM lasting)
      UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typnamespace IN (SELECT oid FROM spaces)
      UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM spaces)
      UNION ALL SELECT xmin FROM spaces
      UNION ALL SELECT transaction FROM pg_prepared_xacts WHERE database = current_database())";
  for (const char* catalog : {"am",
                              "cast",
                              "collation",
                              "conversion",
                              "database",
                              "db_role_setting",
                              "default_acl",
                              "enum",
                              "event_trigger",
                              "extension",
                              "foreign_data_wrapper",
                              "foreign_server",
                              "foreign_table",
                              "inherits",
                              "language",
                              "opclass",
                              "operator",
                              "opfamily",
                              "policy",
                              "publication",
                              "publication_rel",
                              "rewrite",
                              "statistic_ext",
                              "subscription_rel",
                              "transform",
                              "trigger",
                              "ts_config",
                              "ts_config_map",
                              "ts_dict",
                              "ts_parser",
                              "ts_template"}) {
    absl::StrAppend(&rows, " UNION ALL SELECT xmin FROM pg_", catalog);
  }
  if (server.server_version() >= 150000)
    rows += " UNION ALL SELECT xmin FROM pg_publication_namespace";
  ASSIGN_OR_RETURN(const pg::Result version, server.Query(absl::StrFormat(R"(
      WITH lasting AS (SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'),
           spaces AS (SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_')
      SELECT count(*) || ' ' || sum(hashtext(xmin::text)) FROM (%s) written)",
                                                                          rows),
                                                          {}));
  return version.front().Text(0);
}

}  // namespace pgbarge::replicator
