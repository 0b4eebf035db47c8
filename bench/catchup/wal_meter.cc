#include "bench/catchup/wal_meter.h"

#include "lib/base/status.h"

namespace pgbarge::bench {
namespace {

// A record that starts a page has "+INIT" in its type.
constexpr const char* kSplitSql = R"(
    SELECT replace(type, '+INIT', ''), sum(bytes)
    FROM public.pg_get_wal_stats($1, $2, true),
         LATERAL (VALUES ("resource_manager/record_type", record_size),
                         ('full-page images', fpi_size)) parts (type, bytes)
    WHERE bytes > 0 GROUP BY 1)";

}  // namespace

absl::StatusOr<WalMeter> WalMeter::Create(pg::Connection connection) {
  WalMeter meter(std::move(connection));
  RETURN_IF_ERROR(meter.connection_.Run("SET synchronous_commit = local"));
  ASSIGN_OR_RETURN(const pg::Result available, meter.connection_.Execute(R"(
      SELECT FROM pg_available_extensions WHERE name = 'pg_walinspect')"));
  meter.can_split_ = !available.empty();
  if (meter.can_split_) {
    RETURN_IF_ERROR(meter.connection_.Run("CREATE EXTENSION pg_walinspect SCHEMA public"));
  }
  return meter;
}

absl::StatusOr<Lsn> WalMeter::Position() {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection_.Execute("SELECT pg_current_wal_insert_lsn()"));
  return Lsn::Parse(result.front().Text(0));
}

absl::StatusOr<WalUse> WalMeter::Measure(absl::FunctionRef<absl::Status()> work) {
  // Keeps the WAL until it has been read.
  RETURN_IF_ERROR(connection_.Run(
      "SELECT pg_create_physical_replication_slot(current_database(), true, true)"));
  ASSIGN_OR_RETURN(const Lsn start, Position());
  RETURN_IF_ERROR(work());
  ASSIGN_OR_RETURN(const Lsn end, Position());
  WalUse use = {.bytes = end.value() - start.value()};
  if (can_split_ && end > start) {
    // Only flushed WAL can be read, and only a commit that has written something flushes.
    RETURN_IF_ERROR(connection_.Run("SELECT pg_logical_emit_message(true, 'pgbarge-bench', '')"));
    ASSIGN_OR_RETURN(const pg::Result types,
                     connection_.Query(kSplitSql, {start.ToString(), end.ToString()}));
    uint64_t& other = use.by_type["other"] = use.bytes;
    for (const pg::Row type : types.rows()) other -= use.by_type[type.Text(0)] = type.Int(1);
  }
  RETURN_IF_ERROR(connection_.Run("SELECT pg_drop_replication_slot(current_database())"));
  return use;
}

}  // namespace pgbarge::bench
