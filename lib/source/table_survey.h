// Reads, without a lock, what DDL can change about a publication's tables unseen by pgoutput.
#ifndef PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_
#define PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_

#include <map>
#include <memory>
#include <string>

#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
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
};

struct TableSurvey {
  // The tables under whose names the publication sends changes to a replication, by OID.
  std::map<Oid, SurveyedTable> tables;
  Lsn lsn;              // Every transaction that the survey shows ends at or before this.
  std::string version;  // The result of CatalogVersionSql() just before.
};

// Selects a value that changes with any DDL that a survey could show. It takes far less time.
const char* CatalogVersionSql();

absl::StatusOr<std::shared_ptr<const TableSurvey>> SurveyTables(pg::Connection& source,
                                                                Oid publication);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_TABLE_SURVEY_H_
