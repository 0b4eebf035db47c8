// The extensions that the target is to have, and those that --exclude-extensions leaves out.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_EXTENSIONS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_EXTENSIONS_H_

#include <set>
#include <string>

#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/facts.h"

namespace pgbarge::replicator {

// Returns the source's extensions that the comma-separated `list` names.
absl::StatusOr<std::set<catalog::Address>> FindExtensions(pg::Connection& source,
                                                          const std::string& list);

// Adds the tables of the excluded extensions to `options.excluded_tables`, unless that is to be the
// remembered selection. Adds a blocker if the list is not the remembered one, or names no
// extension.
absl::Status ExcludeTablesOfExtensions(pg::Connection& source, const Facts& facts, Options& options,
                                       Findings& findings);

// Adds a blocker for each extension that the target cannot provide, and for each of `tables` that
// needs an excluded one.
absl::Status CheckCanInstallExtensions(Servers& servers, const std::string& excluded,
                                       const std::set<Oid>& tables, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_EXTENSIONS_H_
