// Tells from the source's catalog whether the changes that a consumer was sent give all of a
// table's rows. Where it cannot be sure, it says that they do not.
#ifndef PGBARGE_LIB_CDC_CONSUME_TABLE_HISTORY_H_
#define PGBARGE_LIB_CDC_CONSUME_TABLE_HISTORY_H_

#include <set>
#include <string>
#include <vector>

#include "lib/cdc/change.h"
#include "lib/source/table_survey.h"

namespace pgbarge::cdc {

struct DdlEffect {
  bool may_have_left = false;  // The table may have been outside the publication for a while.
  Sync altered = Sync::kNone;  // What its columns' values call for.
};

// Compares two surveys of one leaf table. No I/O.
DdlEffect CompareLeaves(Oid oid, const source::SurveyedTable& before,
                        const source::SurveyedTable& now, bool has_all_tables);

// Returns those of `tables` that have never had a row, or that publication `publication` has
// covered since their CREATE. `members` are objects that it had before they were created.
absl::StatusOr<std::set<Oid>> FindFullySent(pg::Connection& source, Oid publication,
                                            const std::vector<source::PublishedObject>& members,
                                            const std::set<Oid>& tables);

struct RecentDdl {
  std::set<Oid> created;  // Leaf tables.
  std::set<Oid> altered;
  std::set<Oid> members;  // The publication's new members.
};

// For a consumer that has no earlier survey: finds what transactions from ID `horizon` on have done
// to the tables of `survey`. A horizon of 0 stands for the slot's catalog_xmin.
absl::StatusOr<RecentDdl> FindRecentDdl(pg::Connection& source, const std::string& slot,
                                        uint64_t horizon, const source::TableSurvey& survey);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_TABLE_HISTORY_H_
