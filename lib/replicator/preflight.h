// Checks that change nothing.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/publications.h"
#include "lib/catalog/slots.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/servers.h"

namespace pgbarge::replicator {

// All that needs no server.
absl::Status CheckOptions(const Options& options);

// The slot, if it exists; an error if pgbarge cannot read it. Waits a little for a predecessor to
// let go of it.
absl::StatusOr<std::optional<catalog::Slot>> FindUsableSlot(pg::Connection& source,
                                                            const std::string& name);

struct Inspection {
  std::vector<catalog::TableName> tables;    // What is, or would be, published.
  std::vector<catalog::TableName> left_out;  // User tables that an existing publication lacks.
  std::vector<std::string> obstacles;        // Each with its fix.
  std::optional<std::string> needs_text;     // Why values cannot travel in binary.
};

// Compares the tables of `publication` with the target's. Without one, compares all user tables,
// and checks that publishing them is safe.
absl::StatusOr<Inspection> InspectTables(Servers& servers,
                                         const std::optional<std::string>& publication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_H_
