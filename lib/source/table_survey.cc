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

constexpr const char* kLeavesSql = R"(
    WITH sent AS MATERIALIZED (
        SELECT c.oid, reltoastrelid AS toast, sent_as
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (%s) found (sent_as)
        WHERE c.oid >= 16384 AND relpersistence = 'p' AND relkind = 'r' AND nspname <> 'pgbarge_capture')
    SELECT sent.oid, nspname, relname, signature, sent_as,
           (SELECT oid FROM pg_publication_rel WHERE prrelid = sent_as AND prpubid = $1), toast,
           (SELECT max(attnum) FROM pg_attribute WHERE attrelid = sent.oid AND atthasmissing)
    FROM sent JOIN (%s) signatures (oid, signature) USING (oid)
    JOIN pg_class root ON root.oid = sent_as JOIN pg_namespace n ON n.oid = relnamespace)";

// Runs `queries`, and then kSurveySql or kLeavesSql. Returns their results in that order, and sets
// the survey's version and LSN.
absl::StatusOr<std::vector<pg::Result>> RunSurvey(pg::Connection& source, Oid publication,
                                                  const absl::ParsedFormat<'s', 's'>& format,
                                                  std::vector<pg::Request> queries,
                                                  TableSurvey& survey) {
  const std::string sql = absl::StrFormat(
      format, SentAsSql(source.server_version(), "$1", "c.oid"),
      absl::StrReplaceAll(catalog::SignaturesSql(), {{"$1", "ARRAY(SELECT oid FROM sent)"}}));
  queries.insert(queries.begin(), {CatalogVersionSql()});
  queries.insert(queries.end(), {{sql, {absl::StrCat(publication)}}, {kCurrentWalLsnSql}});
  ASSIGN_OR_RETURN(std::vector<pg::Result> results, source.QueryAll(queries));
  survey.version = results.front().front().Text(0);
  ASSIGN_OR_RETURN(survey.lsn, Lsn::Parse(results.back().front().Text(0)));
  results.pop_back();
  results.erase(results.begin());
  return results;
}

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
  auto survey = std::make_shared<TableSurvey>();
  ASSIGN_OR_RETURN(
      const auto results,
      RunSurvey(source, publication, absl::ParsedFormat<'s', 's'>(kSurveySql), {}, *survey));
  for (const pg::Row row : results[0].rows()) {
    survey->tables[row.ObjectId(0)] = {.name = {row.Text(1), row.Text(2)},
                                       .parents = row.Text(7),
                                       .bound = row.Text(4),
                                       .is_partitioned = row.Bool(3),
                                       .is_listed = row.Bool(8),
                                       .signature = row.Text(6),
                                       .xmin = row.Text(5)};
  }
  return survey;
}

absl::StatusOr<std::shared_ptr<const TableSurvey>> SurveyLeaves(pg::Connection& source,
                                                                Oid publication) {
  auto survey = std::make_shared<TableSurvey>();
  ASSIGN_OR_RETURN(const auto results,
                   RunSurvey(source, publication, absl::ParsedFormat<'s', 's'>(kLeavesSql),
                             {{R"(SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s)::xid, running::xid
          FROM pg_current_snapshot() s LEFT JOIN pg_snapshot_xip(s) running ON true)"},
                              PublishedObjectsRequest(source.server_version(), publication)},
                             *survey));
  survey->horizon = results[0].front().Int(0);
  survey->next_xid = results[0].front().ObjectId(1);
  survey->running_xids = results[0].ObjectIds(2);
  survey->members = ParsePublishedObjects(results[1]);
  for (const pg::Row row : results[2].rows()) {
    survey->tables[row.ObjectId(0)] = {.name = {row.Text(1), row.Text(2)},
                                       .signature = row.Text(3),
                                       .sent_as = row.ObjectId(4),
                                       .member = row.ObjectId(5),
                                       .toast = row.ObjectId(6),
                                       .last_default = static_cast<int>(row.Int(7))};
  }
  return survey;
}

}  // namespace pgbarge::source
