// Adds the columns of --shared-by to the plan of a table that several sources write.
#ifndef PGBARGE_LIB_APPLY_PLAN_SHARED_COLUMNS_H_
#define PGBARGE_LIB_APPLY_PLAN_SHARED_COLUMNS_H_

#include <vector>

#include "absl/status/status.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/mapping/table_mapping.h"

namespace pgbarge::apply {

// Makes the column of each of `shares` a constant: among the columns of `plan` if the source does
// not send it, and in `identity` if that lacks it, so that no change finds another source's row.
absl::Status AddSharedColumns(const std::vector<mapping::Share>& shares, const cdc::Table& table,
                              const catalog::Catalog& source, const catalog::Catalog& target,
                              TablePlan& plan, std::vector<ColumnPlan>& identity);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_SHARED_COLUMNS_H_
