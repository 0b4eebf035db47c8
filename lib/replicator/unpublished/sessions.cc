#include "lib/replicator/unpublished/sessions.h"

#include "lib/base/status.h"

namespace pgbarge::replicator {

absl::Status Sessions::Open() {
  if (target_) return absl::OkStatus();
  pg::ConnectOptions source = servers_.source->options();
  pg::ConnectOptions target = servers_.target->options();
  source.client_encoding = target.client_encoding = EncodingOfValues(servers_);
  // Equal rows then have equal texts on both ends.
  source.setup_sql = target.setup_sql = MoneySettingSql(servers_) + "SET TimeZone = 'UTC';";
  // A role that only verifies may lack that right, and writes nothing.
  target.setup_sql += R"(DO $$ BEGIN SET session_replication_role = replica;
                         EXCEPTION WHEN insufficient_privilege THEN END $$;)";
  ASSIGN_OR_RETURN(source_, pg::Connection::Open(source));
  ASSIGN_OR_RETURN(target_, pg::Connection::Open(target));
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
