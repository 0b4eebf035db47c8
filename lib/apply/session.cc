#include "lib/apply/session.h"

namespace pgbarge::apply {

absl::Status ConfigureApplySession(pg::Connection& target) {
  return target.Run(R"(
      SET session_replication_role = replica;
      -- A prepared statement keeps its plan, and a scan chosen for a tiny table ruins a large one.
      SET enable_seqscan = off;
      -- A lock that we wait for is then reported as such, before TCP gives up on the session.
      SET lock_timeout = '45s';
      -- The source discards what we confirm. A setting that also waits for a standby stays.
      SELECT pg_catalog.set_config('synchronous_commit', 'local', false)
      WHERE pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.=) 'off')");
}

}  // namespace pgbarge::apply
