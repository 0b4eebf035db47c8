// Measures how much WAL a server writes, in all and by record type.
#ifndef PGBARGE_BENCH_CATCHUP_WAL_METER_H_
#define PGBARGE_BENCH_CATCHUP_WAL_METER_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::bench {

struct WalUse {
  uint64_t bytes = 0;
  // Adds up to `bytes`, or is empty. Full-page images count apart from their records, and "other"
  // has the headers of pages and the padding between records.
  std::map<std::string, uint64_t> by_type;
};

// Measures all that a server writes to its WAL, for whatever database.
class WalMeter {
 public:
  // Installs pg_walinspect in the database of `connection`. Without it, WAL is not split by type.
  static absl::StatusOr<WalMeter> Create(pg::Connection connection);

  absl::StatusOr<Lsn> Position();
  absl::StatusOr<WalUse> Measure(absl::FunctionRef<absl::Status()> work);

 private:
  explicit WalMeter(pg::Connection connection) : connection_(std::move(connection)) {}

  pg::Connection connection_;
  bool can_split_ = false;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_WAL_METER_H_
