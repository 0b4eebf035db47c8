#include "lib/replicator/preflight/start_plan.h"

#include "lib/base/collect.h"
#include "lib/replicator/preflight/capture_checks.h"

namespace pgbarge::replicator {

StartPlan PlanStart(const Options& options, const Facts& facts,
                    const absl::StatusOr<source::SystemIdentity>& identity) {
  StartPlan plan = {
      .replication = facts.record.value_or(state::Replication{
          .slot = options.slot,
          .source_system_id = identity.ok() ? identity->system_id : "",
          .source_database_oid = identity.ok() ? identity->database_oid : 0,
          .publication = options.publication.empty() ? options.slot : options.publication,
          .owns_slot = !facts.slot,
          .tables = options.tables,
          .excluded_tables = options.excluded_tables})};
  state::Replication& replication = plan.replication;
  source::PublicationRequest& request =
      plan.request = {.name = replication.publication,
                      .is_resume = facts.is_set_up(),
                      .makes_keyless_full = options.keyless == Keyless::kFull};
  if (facts.publications.contains(request.name))
    request.existing = facts.publications.at(request.name);
  if (!facts.is_set_up()) {
    replication.no_owner = options.no_owner;
    replication.no_acl = options.no_acl;
    if (!options.excluded_extensions.empty())
      replication.excluded_extensions = options.excluded_extensions;
    // A publication that is left from an earlier replication of this slot is filled again, since
    // it lacks the tables that were created meanwhile.
    replication.owns_publication |=
        !request.existing || (!facts.record && !facts.slot &&
                              request.existing->comment.slots == std::set{replication.slot});
    replication.owns_slot |= !facts.slot;
    request.must_fill = !request.existing || (replication.owns_publication && !facts.slot);
  }
  replication.roles |= options.roles;
  PlanCapture(options, facts, plan);
  if (replication.owns_publication)
    request.selection = {replication.tables, replication.excluded_tables};
  return plan;
}

bool AwaitsCopy(const Facts& facts, const StartPlan& plan, Oid table) {
  return plan.to_copy.contains(table) ||
         (facts.known.contains(table) && facts.known.at(table).pending);
}

std::vector<catalog::TableName> NamesOf(const std::vector<source::PublishedTable>& tables) {
  return Collect(tables, &source::PublishedTable::name);
}

}  // namespace pgbarge::replicator
