// Plans the queries that read one table on the source and on the target, so that their results can
// be compared.
#ifndef PGBARGE_LIB_VERIFY_PLAN_H_
#define PGBARGE_LIB_VERIFY_PLAN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/source/publications.h"
#include "lib/verify/compare.h"
#include "lib/verify/sides.h"
#include "lib/verify/table_info.h"

namespace pgbarge::verify {

// The SQL fragments that read the table on one side.
struct Scan {
  const catalog::Table* table = nullptr;
  std::string rows;  // "FROM ... WHERE ...", to which AND can add conditions.
  // WHERE conditions that split the rows among parallel connections. There is at least one.
  std::vector<std::string> parts;
  std::string row_hash;
  std::string key_hash;  // The row's, if there is no key.
  // Text expressions that identify a row in a report: its key, or else its first columns.
  std::vector<std::string> label;
  std::string time_zone;  // A name, or empty for UTC.
};

struct Plan {
  std::vector<std::string> key;  // Empty if there is none.
  Both<Scan> scans;
};

// Plans the comparison of `table`, or fails if it cannot be compared. The plan points into `infos`.
absl::StatusOr<Plan> MakePlan(const source::PublishedTable& table, const Both<TableInfo>& infos,
                              const CompareOptions& options);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_PLAN_H_
