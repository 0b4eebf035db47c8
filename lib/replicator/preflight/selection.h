// Which of the source's tables a replication is about.

#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_

#include <map>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/source/publication_setup.h"
#include "lib/source/publications.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

struct Selection {
  // Returns `tables`, and all tables that they are partitions or children of.
  std::set<Oid> WithAncestors(const std::set<Oid>& tables) const;

  // Whether `table` is a partition or child of one of `parents`, at any level.
  bool IsBelow(Oid table, const std::set<Oid>& parents) const {
    return !parents.empty() && absl::c_any_of(WithAncestors({table}), [&](Oid oid) {
      return oid != table && parents.contains(oid);
    });
  }

  std::map<Oid, catalog::Relation> relations;  // All of the source's tables.
  // The tables that the user asked for, by patterns or with a publication, whether or not they can
  // be replicated.
  std::set<Oid> selected;
};

absl::StatusOr<Selection> ReadSelection(pg::Connection& source,
                                        const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SELECTION_H_
