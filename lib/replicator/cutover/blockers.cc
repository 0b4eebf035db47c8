#include "lib/replicator/cutover/blockers.h"

#include "absl/strings/str_join.h"
#include "lib/base/status.h"

namespace pgbarge::replicator {
namespace {

constexpr const char* kPreparedSql = R"(
    SELECT 'prepared_transaction', gid,
           format('transaction %L is prepared on the source, and may yet commit', gid),
           format('Run there: COMMIT PREPARED %1$L; or ROLLBACK PREPARED %1$L;', gid)
    FROM pg_prepared_xacts WHERE database = current_database())";

constexpr const char* kFencedSql = R"(
    SELECT 'target_read_only', datname,
           'the target is fenced, so the application cannot write to it',
           format('Run on the target: SET default_transaction_read_only = off; ALTER DATABASE %I '
                  'RESET default_transaction_read_only;', datname)
    FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting
    WHERE datname = current_database() AND setrole = 0
      AND setting ~* '^default_transaction_read_only=(on|t|y|1)')";

}  // namespace

absl::Status CheckWhereWritesGo(Servers& servers, Findings& findings) {
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, *servers.source, kPreparedSql));
  return findings.AddRows(Severity::kWarning, *servers.target, kFencedSql);
}

void CheckNotThinned(const state::Replication& replication, Findings& findings) {
  if (replication.mapping.rules().filters.empty()) return;
  const mapping::Flags& flags = replication.mapping.flags();
  const auto arguments = mapping::ToArguments({.row_filters = flags.row_filters,
                                               .excluded_columns = flags.excluded_columns,
                                               .excluded_table_data = flags.excluded_table_data});
  findings.Warn(
      "target_thinned", replication.slot,
      "the target has only a part of the source's data, by " + absl::StrJoin(arguments, " and "),
      "To give it the rest, clear those flags with replicate --reselect.");
}

}  // namespace pgbarge::replicator
