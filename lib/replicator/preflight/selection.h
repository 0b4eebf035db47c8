// Which of the source's tables a replication is about.

#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_

#include <map>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/findings.h"
#include "lib/source/publications.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// Those of `candidates` that the replication's patterns select. Reports a pattern without a match
// to `findings`, if given: what a remembered one once matched may have been dropped.
absl::StatusOr<std::set<Oid>> Select(pg::Connection& source, const state::Replication& replication,
                                     std::set<Oid> candidates, Findings* findings = nullptr);

struct Selection {
  // `tables`, and the tables that they are partitions or children of.
  std::set<Oid> WithAncestors(const std::set<Oid>& tables) const;

  std::map<Oid, catalog::Relation> relations;  // All of the source's.
  // Those that the user asked for, by patterns or with a publication, whether or not they can be
  // replicated.
  std::set<Oid> selected;
};

absl::StatusOr<Selection> ReadSelection(pg::Connection& source,
                                        const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_
