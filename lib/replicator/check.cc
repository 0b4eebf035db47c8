#include "lib/base/status.h"
#include "lib/replicator/preflight/capture_checks.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/setup/dry_run.h"
#include "lib/source/option_names.h"

namespace pgbarge::replicator {

absl::StatusOr<std::vector<Finding>> Check(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<std::vector<Finding>> {
    return DryRunStart(options, /*jobs_will_stop=*/false, stop);
  });
}

absl::StatusOr<std::string> CaptureSql(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<std::string> {
    Servers servers = Connect(options, stop, /*with_target=*/false);
    RETURN_IF_ERROR(servers.source.status());
    ASSIGN_OR_RETURN(const capture::Installation installation,
                     capture::FindInstallation(*servers.source));
    return AdministratorSql(installation, servers.source->server_version());
  });
}

}  // namespace pgbarge::replicator
