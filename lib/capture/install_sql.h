// The SQL that creates schema pgbarge_capture and its event triggers on a source.
// docs/architecture.md describes what they do.
#ifndef PGBARGE_LIB_CAPTURE_INSTALL_SQL_H_
#define PGBARGE_LIB_CAPTURE_INSTALL_SQL_H_

#include <string>

#include "absl/strings/string_view.h"

namespace pgbarge::capture {

// The comment of the schema. It names the format of the tables, functions and records.
inline constexpr absl::string_view kFormatComment = "Made by pgbarge. Format 1";

inline constexpr int kEventTriggers = 5;

// Returns the statements that install capture. Run them in one transaction, as a role that may
// create event triggers.
std::string InstallSql(int server_version);

// Returns the statement that lets `role` use a capture that another role has installed.
std::string GrantSql(const std::string& role);

// These two remove capture. Commit the first before the second, so that no command of the
// application meets a trigger without its function.
std::string DropTriggersSql();
std::string DropSchemaSql();

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_INSTALL_SQL_H_
