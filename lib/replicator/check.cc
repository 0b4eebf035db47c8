#include "lib/replicator/replicator.h"
#include "lib/replicator/setup/dry_run.h"

namespace pgbarge::replicator {

absl::StatusOr<std::vector<Finding>> Check(const Options& options, const std::stop_token& stop) {
  return DryRunStart(options, /*jobs_will_stop=*/false, stop);
}

}  // namespace pgbarge::replicator
