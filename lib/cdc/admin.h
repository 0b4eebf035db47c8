// Checking and watching a consumer from another process: pgbarge check, status and recopy for a
// stream. Each function takes the options of the Consume() call that it is about.
#ifndef PGBARGE_LIB_CDC_ADMIN_H_
#define PGBARGE_LIB_CDC_ADMIN_H_

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/consumer.h"
#include "lib/source/finding.h"
#include "proto_decode/lsn.h"

namespace pgbarge::cdc {

// Lists all that stands in the way of Consume(), blockers first. Changes nothing. A source that
// cannot be reached is a finding, not an error.
absl::StatusOr<std::vector<source::Finding>> Check(const ConsumeOptions& options,
                                                   const std::stop_token& stop = {});

struct ConsumerStatus {
  bool running = false;
  std::string publication;
  Ddl ddl = Ddl::kOff;
  bool is_captured = false;
  uint64_t tables = 0;
  std::vector<std::string> pending_tables;  // Those whose existing rows have yet to be delivered.

  Lsn position;  // The slot's confirmed_flush_lsn.
  // These are unset if the slot is gone.
  std::optional<uint64_t> lag_bytes;
  std::optional<uint64_t> retained_wal_bytes;
  std::optional<uint64_t> safe_wal_bytes;  // Also unset if the source has no limit.
  // How long it took to confirm all that was committed before the call. Unset if it has not.
  std::optional<absl::Duration> lag;
  std::optional<bool> survives_promotion;  // Unset if the source has no standby.

  std::vector<source::Finding> findings;  // Blockers are what keeps Consume() from going on.
};

// Changes nothing. Waits up to `patience` to measure the lag of a running consumer. Returns
// NotFound if the source knows no consumer of the slot.
absl::StatusOr<ConsumerStatus> Inspect(const ConsumeOptions& options, absl::Duration patience,
                                       const std::stop_token& stop = {});

// Leaves a request for a table sync of the tables that `options.tables` and
// `options.excluded_tables` select, and returns their names. The running or the next Consume()
// carries it out. Returns NotFound as Inspect() does.
absl::StatusOr<std::vector<std::string>> Recopy(const ConsumeOptions& options,
                                                const std::stop_token& stop = {});

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ADMIN_H_
