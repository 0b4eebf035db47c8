#include "lib/replicator/preflight/new_tables.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/copy_checks.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/preflight/target_checks.h"

namespace pgbarge::replicator {
namespace {

using source::PublishedTable;

// Warns of the tables that were renamed on the source alone. Returns the names that they had.
absl::StatusOr<std::set<catalog::TableName>> FindRenamed(pg::Connection& target, const Facts& facts,
                                                         const StartPlan& plan,
                                                         Findings& findings) {
  std::set<catalog::TableName> old_names;
  for (const PublishedTable& table : plan.tables) {
    const auto known = facts.known.find(table.oid);
    if (known == facts.known.end() || known->second.name == table.name) continue;
    ASSIGN_OR_RETURN(const pg::Result there,
                     target.Query(R"(
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = $1)",
                                  {absl::StrCat(known->second.target_oid)}));
    if (there.empty()) continue;
    const catalog::TableName name = {there.front().Text(0), there.front().Text(1)};
    if (name == plan.replication.mapping.TargetTable(table.name)) continue;
    old_names.insert(name);
    findings.Warn("table_renamed", table.name.Unquoted(),
                  absl::StrFormat("table %s is now called %s on the source", name.ToString(),
                                  table.name.ToString()),
                  "Rename it on the target too, once that has the changes from before the rename.");
  }
  return old_names;
}

// Adds a blocker for each extension that owns one of `tables` and that the target lacks. Only the
// first copy creates extensions, and their tables come with them.
absl::Status CheckExtensions(Servers& servers, const std::set<Oid>& tables, Findings& findings) {
  ASSIGN_OR_RETURN(
      const pg::Result needed,
      servers.source->Query("SELECT ARRAY(SELECT extname FROM pg_extension WHERE extconfig && $1)",
                            {pg::ArrayLiteral(tables)}));
  return findings.AddRows(Severity::kBlocker, *servers.target, R"(
      SELECT 'extension_missing', name, format('the target lacks its extension, %I', name),
             format('Run on the target: CREATE EXTENSION %I;', name)
      FROM unnest($1::name[]) name WHERE name NOT IN (SELECT extname FROM pg_extension))",
                          {needed.front().Text(0)});
}

// Checks `tables` as strictly as a first start would. Returns what keeps them out, if anything, and
// else adds those that need a replica identity to the plan.
absl::StatusOr<std::optional<Finding>> FindObstacle(Servers& servers, const Facts& facts,
                                                    const std::vector<PublishedTable>& tables,
                                                    StartPlan& plan) {
  StartPlan trial = {.replication = plan.replication,

                     .request = plan.request,
                     .tables = tables,
                     .to_replace = plan.to_replace,
                     .to_copy = source::OidsOf(tables)};
  trial.request.must_fill = true;
  trial.request.is_resume = false;
  trial.request.makes_keyless_full = true;
  std::vector<source::UserTable> to_publish = plan.publication.unpublished;
  std::erase_if(to_publish, [&](const auto& table) { return !trial.to_copy.contains(table.oid); });

  Findings findings;
  RETURN_IF_ERROR(CheckExtensions(servers, trial.to_copy, findings));
  ASSIGN_OR_RETURN(const auto to_make_full,
                   source::CheckPublishable(*servers.source, trial.request, to_publish, findings));
  if (!findings.HasBlocker()) {
    RETURN_IF_ERROR(CheckCanCreateSlots(servers.slot_server(), 1, findings));
    RETURN_IF_ERROR(CheckCanCopy(servers, facts, trial, findings));
    RETURN_IF_ERROR(CheckTargetTables(servers, Facts(), trial, findings).status());
  }
  for (const Finding& finding : findings.Sorted()) {
    if (finding.severity == Severity::kBlocker || KindOf(finding).keeps_new_table_out)
      return finding;
  }
  absl::c_copy(to_make_full, std::back_inserter(plan.publication.to_make_full));
  return std::nullopt;
}

}  // namespace

absl::Status PlanNewTables(Servers& servers, const Facts& facts, StartPlan& plan,
                           Findings& findings) {
  for (const source::UserTable& table : plan.publication.unpublished) {
    plan.tables.push_back(source::AsPublished(table));
    plan.publication.to_publish.push_back(table);
    // An earlier session has accepted this table, and was interrupted before it published it.
    if (AwaitsCopy(facts, plan, table.oid) &&
        table.identity != source::UserTable::Identity::kUsable) {
      plan.publication.to_make_full.push_back(table);
    }
  }
  const std::set<Oid> unpublished = source::OidsOf(plan.publication.unpublished);
  std::vector<PublishedTable> tables;
  absl::c_copy_if(plan.tables, std::back_inserter(tables), [&](const PublishedTable& table) {
    return (unpublished.contains(table.oid) || !facts.known.contains(table.oid)) &&
           !AwaitsCopy(facts, plan, table.oid);
  });

  ASSIGN_OR_RETURN(const auto old_names, FindRenamed(*servers.target, facts, plan, findings));
  std::erase_if(tables, [&](const PublishedTable& table) {
    if (!old_names.contains(plan.replication.mapping.TargetTable(table.name))) return false;
    LeaveOut(table,
             {.message = "on the target, a table that was renamed still has its name",
              .fix = "Rename that one."},
             plan, findings);
    return true;
  });
  if (tables.empty()) return absl::OkStatus();

  plan.to_copy = source::OidsOf(tables);
  // The rows that the target has under the name of a table that was dropped and made again are the
  // old one's.
  std::set<catalog::TableName> vanished;
  const std::set<Oid> published = source::OidsOf(plan.tables);
  for (const auto& [oid, known] : facts.known) {
    if (!published.contains(oid)) vanished.insert(known.name);
  }
  for (const PublishedTable& table : tables) {
    if (vanished.contains(table.name)) plan.to_replace.insert(table.oid);
  }
  ASSIGN_OR_RETURN(std::optional<Finding> obstacle, FindObstacle(servers, facts, tables, plan));
  if (!obstacle) return absl::OkStatus();
  for (const PublishedTable& table : tables) {
    ASSIGN_OR_RETURN(obstacle, FindObstacle(servers, facts, {table}, plan));
    if (!obstacle) continue;
    // Going on without such a table would leave wrong rows under its name.
    if (plan.to_replace.contains(table.oid)) {
      obstacle->severity = Severity::kBlocker;
      findings.Add(*obstacle);
    }
    LeaveOut(table, *obstacle, plan, findings);
  }
  return absl::OkStatus();
}

void PlanAnnouncements(const Facts& facts, StartPlan& plan) {
  for (const source::UserTable& table : plan.publication.unpublished) {
    plan.to_announce.push_back({.name = table.name, .oid = table.oid});
  }
  std::erase_if(plan.tables, [&](const PublishedTable& table) {
    if (facts.known.contains(table.oid)) return false;
    plan.to_announce.push_back(table);
    return true;
  });
}

void LeaveOut(const PublishedTable& table, const Finding& reason, StartPlan& plan,
              Findings& findings) {
  const auto is_it = [&](const auto& other) { return other.oid == table.oid; };
  plan.to_copy.erase(table.oid);
  const std::string fix = reason.fix + " Then start replicate again.";
  if (std::erase_if(plan.publication.to_publish, is_it) == 0) {
    findings.Warn(
        "member_added", "table " + table.name.Unquoted(),
        absl::StrFormat("table %s was added to publication \"%s\", and only its later "
                        "changes are replicated: %s",
                        table.name.ToString(), plan.replication.publication, reason.message),
        "To have it copied: " + fix);
    return;
  }
  std::erase_if(plan.tables, is_it);
  std::erase_if(plan.publication.to_make_full, is_it);
  findings.Warn("table_not_published", table.name.Unquoted(),
                absl::StrFormat("table %s is new, and is not replicated: %s", table.name.ToString(),
                                reason.message),
                fix);
}

void LeaveOutNewTables(StartPlan& plan) {
  Findings ignored;
  for (const PublishedTable& table : std::vector(plan.tables)) {
    if (plan.to_copy.contains(table.oid)) LeaveOut(table, {}, plan, ignored);
  }
}

void ReportNewTables(const Preflight& preflight, Findings& findings) {
  if (!preflight.facts.is_set_up()) return;
  std::vector<PublishedTable> tables = preflight.plan.to_announce;
  absl::c_copy_if(
      preflight.plan.tables, std::back_inserter(tables),
      [&](const PublishedTable& table) { return preflight.plan.to_copy.contains(table.oid); });
  for (const PublishedTable& table : tables) {
    findings.Warn(
        "table_not_published", table.name.Unquoted(),
        absl::StrFormat("table %s is new, and is not replicated yet", table.name.ToString()),
        "pgbarge replicate adds it to the publication and copies it.");
  }
}

}  // namespace pgbarge::replicator
