// Install(), which creates or upgrades the outbox's schema.
#ifndef PGBARGE_LIB_OUTBOX_INSTALL_H_
#define PGBARGE_LIB_OUTBOX_INSTALL_H_

#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace pgbarge::outbox {

struct InstallOptions {
  std::string database;  // A libpq connection string or URI.
  // An event stays in the log at least this long, and until every subscription has finished it.
  // Unset keeps the present value, which starts as 24 hours.
  std::optional<absl::Duration> retention;
};

// Creates schema pgbarge_outbox, or brings it up to this release's format, in one transaction. It
// is safe to call at every start, from any number of processes. Refuses a newer format.
absl::Status Install(const InstallOptions& options, const std::stop_token& stop = {});

struct UninstallOptions {
  std::string database;
  // Goes on even if there are dispatchers, events that are not handled, or routines that publish.
  bool force = false;
};

// Drops the schema, if it is there, in one transaction. It fails if a view or the like depends on
// it.
absl::Status Uninstall(const UninstallOptions& options, const std::stop_token& stop = {});

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_INSTALL_H_
