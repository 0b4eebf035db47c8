#include "lib/base/status.h"
#include "lib/replicator/cutover/stopped_source.h"
#include "lib/replicator/cutover/switchover.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/options.h"
#include "lib/source/option_names.h"

namespace pgbarge::replicator {

absl::StatusOr<CutoverReport> CutOver(const Options& options, const CutoverOptions& cutover,
                                      const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<CutoverReport> {
    RETURN_IF_ERROR(CheckOptions(options));
    if (cutover.pgbouncer || cutover.dry_run) return SwitchOver(options, cutover, stop);
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
    return CutOverStoppedSource(options, cutover, servers);
  });
}

}  // namespace pgbarge::replicator
