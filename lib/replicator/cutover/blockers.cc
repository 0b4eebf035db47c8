#include "lib/replicator/cutover/blockers.h"

#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

constexpr const char* kNotReplicatedSql = R"(
    SELECT 'large_objects', 'pg_largeobject',
           'the source has large objects, which are not replicated',
           'Copy them now: pipe pg_dump --data-only --blobs --exclude-table=''*.*'' into psql.'
    WHERE EXISTS (TABLE pg_largeobject_metadata)
    UNION ALL
    SELECT 'unlogged_table', format('%s.%s', nspname, relname),
           format('table "%s.%s" is unlogged, and its rows are not replicated', nspname, relname),
           'If they matter, copy them now with pg_dump --data-only --table.'
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND relpersistence = 'u' AND c.oid <> ALL ($1)
      AND pg_relation_size(c.oid) > 0)";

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

absl::Status FindNotReplicated(Servers& servers, const std::set<Oid>& unselected,
                               Findings& findings) {
  RETURN_IF_ERROR(findings.AddRows(Severity::kWarning, *servers.source, kNotReplicatedSql,
                                   {pg::ArrayLiteral(unselected)}));
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, *servers.source, kPreparedSql));
  return findings.AddRows(Severity::kWarning, *servers.target, kFencedSql);
}

}  // namespace pgbarge::replicator
