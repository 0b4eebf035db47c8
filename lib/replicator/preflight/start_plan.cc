#include "lib/replicator/preflight/start_plan.h"

#include "lib/base/collect.h"
#include "lib/catalog/patterns.h"
#include "lib/replicator/preflight/capture_checks.h"
#include "lib/replicator/preflight/options.h"

namespace pgbarge::replicator {

namespace {

// Gives `replication` what `options` have of a selection and a mapping, and leaves it the rest.
void TakeSelection(const Options& options, state::Replication& replication) {
  if (!catalog::IsSameSelection(options.tables, replication.tables))
    replication.tables = options.tables;
  if (!options.excluded_tables.empty())
    replication.excluded_tables =
        absl::StripAsciiWhitespace(options.excluded_tables).empty() ? "" : options.excluded_tables;
  const mapping::Flags given = MappingFlags(options);
  mapping::Flags flags = replication.mapping.flags();
  for (const mapping::FlagKind& kind : mapping::kFlagKinds) {
    if (!(given.*kind.values).empty()) flags.*kind.values = given.*kind.values;
  }
  // CheckOptions() has refused what is malformed.
  replication.mapping = mapping::TableMapping::Make(flags).value_or(replication.mapping);
}

}  // namespace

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
  if (!facts.record || (options.reselect && facts.is_set_up())) TakeSelection(options, replication);
  plan.copies_data = options.copy_data && !facts.is_set_up() && !replication.resyncs;
  source::PublicationRequest& request =
      plan.request = {.name = replication.publication,
                      .is_resume = facts.is_set_up(),
                      .makes_keyless_full = options.keyless == Keyless::kFull ||
                                            (replication.resyncs && replication.owns_publication)};
  if (facts.publications.contains(request.name))
    request.existing = facts.publications.at(request.name);
  if (!facts.is_set_up()) {
    replication.no_owner = replication.resyncs ? replication.no_owner : options.no_owner;
    replication.no_acl = replication.resyncs ? replication.no_acl : options.no_acl;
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
  if (replication.owns_publication) request.selection = replication.selection();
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
