#include "lib/pg/origin.h"

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::pg {
namespace {

constexpr const char* kMayUseOriginsSql = R"(
    SELECT FROM pg_proc
    WHERE proname = ANY ('{pg_replication_origin_create, pg_replication_origin_drop,
                           pg_replication_origin_session_setup, pg_replication_origin_xact_setup,
                           pg_replication_origin_session_reset}')
    HAVING bool_and(has_function_privilege(oid, 'EXECUTE')) AND current_setting('wal_level') = 'logical')";

// Another session may drop the same origin at the same time.
constexpr const char* kDropOriginsSql = R"(
    SET LOCAL search_path = '';
    DO $$ DECLARE origin text; BEGIN
        BEGIN PERFORM pg_replication_origin_session_reset(); EXCEPTION WHEN OTHERS THEN END;
        FOR origin IN SELECT roname FROM pg_replication_origin WHERE roname ~ '^pgbarge_process_[0-9]+$'
                      EXCEPT SELECT 'pgbarge_process_' || pid FROM pg_stat_activity
                      WHERE pid <> pg_backend_pid() LOOP
            BEGIN PERFORM pg_replication_origin_drop(origin); EXCEPTION WHEN OTHERS THEN END;
        END LOOP;
    END $$;)";

constexpr const char* kCreateOriginSql = R"(
    SELECT pg_replication_origin_create('pgbarge_process_' || pg_backend_pid());
    SELECT pg_replication_origin_session_setup('pgbarge_process_' || pg_backend_pid());)";

}  // namespace

absl::Status UseOrigin(Connection& connection) {
  if (connection.has_origin_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Result may, connection.Query(kMayUseOriginsSql, {}));
  if (may.empty()) return absl::OkStatus();
  absl::Status status =
      connection.Run(absl::StrCat(kDropOriginsSql, kCreateOriginSql, kSetOriginTimeSql));
  if (!LeavesConnectionUsable(status)) return status;
  LOG_IF(WARNING, !status.ok()) << "changes get no replication origin on "
                                << connection.options().name
                                << ", so a subscription with origin = none would take them: "
                                << status.message();
  connection.has_origin_ = status.ok();
  return absl::OkStatus();
}

absl::Status DropOrigins(Connection& connection) {
  ASSIGN_OR_RETURN(const Result may, connection.Query(kMayUseOriginsSql, {}));
  connection.has_origin_ = false;
  return may.empty() ? absl::OkStatus() : connection.Run(kDropOriginsSql);
}

}  // namespace pgbarge::pg
