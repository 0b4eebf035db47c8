// How each side reads a table so that the results can be compared.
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

// One side's part of a Plan. The strings are SQL.
struct Scan {
  const catalog::Table* table = nullptr;
  std::string rows;  // "FROM ... WHERE ...", to which AND can add conditions.
  // Conditions that divide the rows among jobs. There is at least one.
  std::vector<std::string> parts;
  std::string row_hash;
  std::string key_hash;  // The row's, if there is no key.
  // As text, the values that name a row: its key, or its first columns.
  std::vector<std::string> label;
  std::string time_zone;  // A name, or empty for UTC.
};

struct Plan {
  std::vector<std::string> key;  // Empty if there is none.
  Both<Scan> scans;
};

// Refuses a table that cannot be compared. The plan points into `surveys`.
absl::StatusOr<Plan> MakePlan(const source::PublishedTable& table, const Both<Preflight>& surveys,
                              const CompareOptions& options);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_PLAN_H_
