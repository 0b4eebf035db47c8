#include "lib/replicator/preflight/preflight.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/source_names.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/capture_checks.h"
#include "lib/replicator/preflight/copy_checks.h"
#include "lib/replicator/preflight/extensions.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/preflight/target_checks.h"
#include "lib/spool/spool.h"

namespace pgbarge::replicator {
namespace {

absl::Status PlanPublishedTables(pg::Connection& source, StartPlan& plan, Findings& findings) {
  const std::string& name = plan.request.name;
  std::vector<source::PublishedTable> listed;
  RETURN_IF_ERROR(pg::Overlap(
      {&source},
      {[&] {
         return Store(source::PlanPublication(source, plan.request, findings), plan.publication);
       },
       [&] {
         return plan.request.existing ? Store(source::ListPublishedTables(source, name), listed)
                                      : absl::OkStatus();
       }}));
  if (!plan.request.must_fill) {
    // A table that has left the publication is not new, and has a finding of its own.
    const std::set<Oid> members =
        CollectSet(plan.replication.members, &source::PublishedObject::object_oid);
    std::erase_if(plan.publication.unpublished,
                  [&](const auto& table) { return members.contains(table.oid); });
    plan.tables = std::move(listed);
    return absl::OkStatus();
  }
  for (const source::UserTable& table : plan.publication.to_publish) {
    plan.tables.push_back(source::AsPublished(table));
  }
  if (!absl::c_includes(source::OidsOf(plan.tables), source::OidsOf(listed))) {
    findings.Block("other_selection", name,
                   Refusal(absl::StrFormat("publication \"%s\" is left from an earlier start, and "
                                           "has tables that are not selected",
                                           name),
                           "Run pgbarge drop, and start again."));
  }
  return absl::OkStatus();
}

// Has the tables copied that the source has got while there was no slot.
absl::Status PlanMissingTables(pg::Connection& target, StartPlan& plan) {
  const mapping::TableMapping& mapping = plan.replication.mapping;
  ASSIGN_OR_RETURN(const auto present,
                   catalog::DescribeTables(target, mapping.TargetTables(NamesOf(plan.tables))));
  for (const source::PublishedTable& table : plan.tables) {
    if (!present.contains(mapping.TargetTable(table.name))) plan.to_copy.insert(table.oid);
  }
  return absl::OkStatus();
}

absl::Status PlanTables(Servers& servers, const Facts& facts, StartPlan& plan, Findings& findings) {
  RETURN_IF_ERROR(PlanPublishedTables(*servers.source, plan, findings));
  mapping::SourceNames names;
  for (const source::PublishedTable& table : plan.tables) {
    if (table.has_column_list) names.with_column_list.insert(table.name);
  }
  plan.replication.mapping.Learn(std::move(names));
  if (!servers.target.ok()) return absl::OkStatus();
  plan.has_tables = true;
  RETURN_IF_ERROR(CheckMapping(servers, facts, plan, findings));
  if (facts.is_set_up()) {
    RETURN_IF_ERROR(PlanReselection(servers, facts, plan, findings));
  }
  if (facts.is_set_up() && plan.captures) {
    PlanAnnouncements(facts, plan);
  } else if (facts.is_set_up()) {
    RETURN_IF_ERROR(PlanNewTables(servers, facts, plan, findings));
  } else if (plan.replication.resyncs) {
    RETURN_IF_ERROR(PlanMissingTables(*servers.target, plan));
  } else if (plan.copies_data) {
    plan.to_copy = source::OidsOf(plan.tables);
    RETURN_IF_ERROR(CheckCanCopy(servers, facts, plan, findings));
  }
  Findings found;
  ASSIGN_OR_RETURN(plan.needs_text, CheckTargetTables(servers, facts, plan, found));
  if (plan.replication.is_captured() && (plan.needs_text || !found.Sorted().empty())) {
    // A table differs for good reason if records are waiting for it.
    ASSIGN_OR_RETURN(auto signatures,
                     catalog::ReadSignatures(*servers.source,
                                             Collect(plan.tables, &source::PublishedTable::oid)));
    StartPlan settled = plan;
    std::erase_if(settled.tables, [&](const source::PublishedTable& table) {
      const state::TableRecord& known = facts.known.at(table.oid);
      return known.name != table.name ||
             catalog::HasChangedShape(known.storage, signatures[table.oid]);
    });
    found = {};
    ASSIGN_OR_RETURN(plan.needs_text, CheckTargetTables(servers, facts, settled, found));
  }
  for (const Finding& finding : found.Sorted()) findings.Add(finding);
  return absl::OkStatus();
}

absl::Status CheckAndPlan(const Options& options, Servers& servers, const Facts& facts,
                          StartPlan& plan, Findings& findings) {
  if (facts.record && servers.identity.ok()) {
    const absl::Status same_source = CheckSameSource(*servers.identity, *facts.record);
    findings.Block("other_source", options.slot, same_source);
    if (!same_source.ok()) return absl::OkStatus();
  }
  const std::optional<source::Publication>& publication = plan.request.existing;
  switch (facts.start) {
    case Start::kUnknown:
      return absl::OkStatus();
    case Start::kFinished:
      findings.Block(
          "finished", options.slot,
          Refusal(absl::StrFormat(
                      "a cutover has finished the replication of slot \"%s\" to this target",
                      options.slot),
                  "To replicate the other way, swap --source and --target. To forget this "
                  "direction, run pgbarge drop."));
      return absl::OkStatus();
    case Start::kFirst:
      CheckFirstStart(options, facts, plan, servers.target.ok(), findings);
      if (facts.slot) break;
      RETURN_IF_ERROR(
          CheckCanCreateSlots(servers.slot_server(), options.copy_data ? 2 : 1, findings));
      break;
    case Start::kResume:
      CheckResume(options, facts, plan, servers.identity, findings);
      if (!publication) return absl::OkStatus();
      if (publication->oid != plan.replication.publication_oid) break;
      ASSIGN_OR_RETURN(const auto members,
                       source::ListPublishedObjects(*servers.source, publication->oid));
      ASSIGN_OR_RETURN(plan.replication.members,
                       source::CompareMembers(*servers.source, KnownPublicationOf(plan.replication),
                                              members, TargetWording(options.slot), findings));
  }

  const absl::Status can_map = CheckCanMap(servers, plan.replication);
  findings.Block("mapping_unsupported", options.slot, can_map);
  if (!can_map.ok()) return absl::OkStatus();
  // Listing a publication's tables waits for their locks, which replicating them does not.
  absl::Status status = PlanTables(servers, facts, plan, findings);
  if (!pg::LostLockWait(status)) return status;
  plan.has_postponed = !plan.publication.unpublished.empty();
  plan.has_tables = false;
  plan.tables = {};
  plan.to_copy = {};
  plan.publication.to_publish = {};
  findings.Add(
      facts.is_set_up() ? Severity::kWarning : Severity::kBlocker, "not_checked", "tables",
      WithHint(Annotate(status, "could not check the tables, as one is locked on the source"),
               "Run pgbarge check once the lock is gone. To find it, run there: SELECT pid, "
               "relation::regclass FROM pg_locks WHERE mode = 'AccessExclusiveLock';"));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Preflight> RunPreflight(const Options& given, Servers& servers, Findings& findings,
                                       bool with_capture_sql) {
  Options options = given;
  findings.Block("spill_directory", options.spill_directory,
                 spool::Spool::Open(options.memory_limit, options.spill_directory).status());
  Facts facts;
  RETURN_IF_ERROR(findings.AddFromAll(
      servers.Reached(),
      {[&](Findings& found) { return CheckServers(servers, found); },
       [&](Findings& found) { return Store(ReadFacts(servers, options.slot, found), facts); }}));
  if (servers.source.ok()) {
    RETURN_IF_ERROR(ExcludeTablesOfExtensions(*servers.source, facts, options, findings));
  }
  StartPlan plan = PlanStart(options, facts, servers.identity);
  if (servers.source.ok()) {
    RETURN_IF_ERROR(mapping::LearnSourceNames(*servers.source, plan.replication.mapping));
    RETURN_IF_ERROR(CheckAndPlan(options, servers, facts, plan, findings));
    if (facts.start != Start::kFinished) {
      CheckCapture(facts, plan, servers.source->server_version(), with_capture_sql, findings);
    }
  }
  AdaptFixes(servers, findings);
  return Preflight{std::move(facts), std::move(plan)};
}

}  // namespace pgbarge::replicator
