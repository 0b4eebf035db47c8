// Checks of schema pgbarge_outbox: that it is installed in the right version, and that names fit
// it.
#ifndef PGBARGE_LIB_OUTBOX_DB_SCHEMA_H_
#define PGBARGE_LIB_OUTBOX_DB_SCHEMA_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "lib/outbox/db/connection.h"

namespace pgbarge::outbox {

inline constexpr int kFormatVersion = 2;
inline constexpr const char* kVersionSql = "SELECT max(version) FROM pgbarge_outbox.version";

// Returns an error with a hint, unless `version` is this release's format version.
absl::Status CheckVersion(int64_t version);
absl::Status CheckSchema(Connection& connection);

// Rewords a server's complaint that the schema or a part of it is missing.
absl::Status ExplainMissingSchema(const absl::Status& status);

// Returns InvalidArgument unless `name` is valid for a topic or a subscription. `kind` says which,
// for the message.
absl::Status CheckName(absl::string_view kind, absl::string_view name);
// The same for a comma-separated list of topics.
absl::Status CheckTopics(absl::string_view list);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_SCHEMA_H_
