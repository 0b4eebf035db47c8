#include "lib/source/table_survey.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/source/publications.h"
#include "lib/source/slots.h"

namespace pgbarge::source {
namespace {

constexpr const char* kSurveySql = R"(
    WITH sent AS MATERIALIZED (
        SELECT c.oid, nspname, relname, relkind, relpartbound, c.xmin
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid >= 16384 AND relpersistence = 'p' AND nspname !~ '^pgbarge(_capture)?$'
          AND (relkind = 'r' OR relkind = 'p' AND (
              SELECT pubviaroot FROM pg_publication WHERE oid = $1))
          AND c.oid NOT IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_cron')
          AND c.oid = (%s))
    SELECT oid, nspname, relname, relkind = 'p', pg_get_expr(relpartbound, 0), xmin, signature,
           (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno)
            FROM pg_inherits WHERE inhrelid = sent.oid),
           relkind = 'r' AND oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = $1)
    FROM sent JOIN (%s) signatures (oid, signature) USING (oid))";

}  // namespace

const char* CatalogVersionSql() {
  return R"(
      WITH lasting AS (SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't')
      SELECT count(*) || ' ' || sum(hashtext(xmin::text)) FROM (
          SELECT xmin FROM lasting
          UNION ALL SELECT xmin FROM pg_attribute
          WHERE attnum > 0 AND attrelid IN (SELECT oid FROM lasting)
          UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_inherits
          UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_event_trigger
          UNION ALL SELECT xmin FROM pg_publication_rel) written)";
}

absl::StatusOr<std::shared_ptr<const TableSurvey>> SurveyTables(pg::Connection& source,
                                                                Oid publication) {
  const std::string sql = absl::StrFormat(
      kSurveySql, SentAsSql(source.server_version(), "$1", "c.oid"),
      absl::StrReplaceAll(catalog::SignaturesSql(), {{"$1", "ARRAY(SELECT oid FROM sent)"}}));
  ASSIGN_OR_RETURN(
      const std::vector<pg::Result> results,
      source.QueryAll(
          {{CatalogVersionSql()}, {sql, {absl::StrCat(publication)}}, {kCurrentWalLsnSql}}));
  auto survey = std::make_shared<TableSurvey>();
  survey->version = results[0].front().Text(0);
  for (const pg::Row row : results[1].rows()) {
    survey->tables[row.ObjectId(0)] = {.name = {row.Text(1), row.Text(2)},
                                       .parents = row.Text(7),
                                       .bound = row.Text(4),
                                       .is_partitioned = row.Bool(3),
                                       .is_listed = row.Bool(8),
                                       .signature = row.Text(6),
                                       .xmin = row.Text(5)};
  }
  ASSIGN_OR_RETURN(survey->lsn, Lsn::Parse(results[2].front().Text(0)));
  return survey;
}

}  // namespace pgbarge::source
