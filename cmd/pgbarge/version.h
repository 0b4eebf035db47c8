// The version that `pgbarge --version` prints.
#ifndef PGBARGE_CMD_PGBARGE_VERSION_H_
#define PGBARGE_CMD_PGBARGE_VERSION_H_

namespace pgbarge::cli {

// As in "0.1.0 (commit 0123456789ab)". The build generates it.
const char* Version();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_VERSION_H_
