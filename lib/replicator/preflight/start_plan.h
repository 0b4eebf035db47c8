// What a start of Replicate() is to create, publish and copy.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_PLAN_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_PLAN_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/replicator/preflight/facts.h"
#include "lib/source/publication_setup.h"

namespace pgbarge::replicator {

struct StartPlan {
  state::Replication replication;  // What the target is to record.

  // What the publication is, and what is to be done to it.
  source::PublicationRequest request;
  source::PublicationPlan publication;

  std::vector<source::PublishedTable> tables;  // The tables that are or will be published.
  std::set<Oid> to_replace;  // Those of `to_copy` whose target table has the rows of a dropped one.
  std::set<Oid> to_copy;     // Those of `tables` that need a copy and have no record yet.
  bool copies_data = false;  // It is a first start that copies the schema and all rows.
  // What a new selection or new columns call for, and the tables to publish again, with their new
  // filters.
  std::map<Oid, state::Request> requests;
  std::vector<source::UserTable> to_republish;
  bool has_tables = false;  // False if `tables` could not be read.
  // Whether capture is to record schema changes, even if it has yet to be set up. New tables then
  // come by its records, and are in `to_announce` instead of `tables`.
  bool captures = false;
  std::vector<source::PublishedTable> to_announce;
  bool has_postponed = false;  // Some new tables were locked, and are to be tried again soon.
  std::optional<std::string> needs_text;  // Why values cannot travel in binary.
};

// Decides which slot and publication the replication uses, and which of them are pgbarge's own. It
// leaves the lists of tables empty. No I/O.
StartPlan PlanStart(const Options& options, const Facts& facts,
                    const absl::StatusOr<source::SystemIdentity>& identity);

// Whether a table's rows have yet to be copied. It need not exist on the target then.
bool AwaitsCopy(const Facts& facts, const StartPlan& plan, Oid table);

// The source's names of `tables`.
std::vector<catalog::TableName> NamesOf(const std::vector<source::PublishedTable>& tables);

// The result of the checks before a start. The plan is complete only if they found no blocker.
struct Preflight {
  Facts facts;
  StartPlan plan;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_PLAN_H_
