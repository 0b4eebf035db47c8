#include "lib/tablesync/context.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::tablesync {

absl::StatusOr<pg::Connection> CopyContext::ConnectToTarget(const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(pg::Connection connection,
                   Annotate(pg::Connection::Open(target, stop), "could not connect to the target"));
  // All sessions together sort in at most a quarter of the memory that the server says it has.
  RETURN_IF_ERROR(connection.Run(absl::StrFormat(R"(
      SET session_replication_role = replica; SET synchronous_commit = off;
      SET check_function_bodies = off; SET default_tablespace = '';
      SET LOCAL search_path = '';
      SELECT set_config('maintenance_work_mem', greatest(
          pg_size_bytes(current_setting('maintenance_work_mem')),
          least(pg_size_bytes(current_setting('effective_cache_size')) / 4 / %d,
                pg_size_bytes('512MB'))) / 1024 || 'kB', false))",
                                                 connections)));
  return connection;
}

}  // namespace pgbarge::tablesync
