// Reads, without a lock, what DDL can change about a publication's tables unseen by pgoutput.
#ifndef PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_
#define PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_

#include <map>
#include <memory>
#include <string>

#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/source/publications.h"
#include "proto_decode/lsn.h"

namespace pgbarge::source {

struct SurveyedTable {
  bool operator==(const SurveyedTable&) const = default;

  catalog::TableName name;
  std::string parents;  // The tables that it is a partition or child of, as an SQL list.
  std::string bound;    // Of a partition.
  bool is_partitioned = false;
  bool is_listed = false;  // The publication names it, so it cannot leave unnoticed.
  std::string signature;   // As in catalog/table_signature.h.
  std::string xmin;        // Of its row in pg_class.

  // SurveyLeaves() sets only these, `signature`, and as `name` that of `sent_as`.
  Oid sent_as = 0;       // The table under whose name its changes are sent.
  Oid member = 0;        // The row of pg_publication_rel that lists `sent_as`, or 0.
  Oid toast = 0;         // Its TOAST table, or 0.
  int last_default = 0;  // The last column that has given its default to existing rows, or 0.
};

struct TableSurvey {
  // The tables under whose names the publication sends changes to a replication, by OID.
  std::map<Oid, SurveyedTable> tables;
  Lsn lsn;              // Every transaction that the survey shows ends at or before this.
  std::string version;  // The result of CatalogVersionSql() just before.

  // Only SurveyLeaves() sets these.
  std::vector<PublishedObject> members;
  // The xmin, xmax and open transactions of a snapshot from just before the survey.
  uint64_t horizon = 0;
  uint32_t next_xid = 0;
  std::set<Oid> running_xids;

  // Whether the survey is sure to show a recent transaction that has committed.
  bool Shows(uint32_t xid) const {
    return static_cast<int32_t>(xid - next_xid) < 0 && !running_xids.contains(xid);
  }
};

// Selects a value that changes with any DDL that a survey could show. It takes far less time.
const char* CatalogVersionSql();

absl::StatusOr<std::shared_ptr<const TableSurvey>> SurveyTables(pg::Connection& source,
                                                                Oid publication);

// Surveys, for a consumer, the tables that store the rows that the publication sends.
absl::StatusOr<std::shared_ptr<const TableSurvey>> SurveyLeaves(pg::Connection& source,
                                                                Oid publication);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_
