#include "lib/replicator/preflight/source_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/source/prerequisites.h"

namespace pgbarge::replicator {
namespace {

using source::UserTable;

void CheckIdentity(const Options& options, const UserTable& table, Preflight& preflight,
                   Findings& findings) {
  using Identity = UserTable::Identity;
  const source::Publication publication = preflight.publication.value_or(source::Publication());
  if (table.identity == Identity::kUsable || !(publication.updates || publication.deletes)) return;
  if (options.keyless == Keyless::kFull && table.identity != Identity::kVirtualColumn) {
    preflight.to_make_full.push_back(table);
    return;
  }
  const std::string object = table.name.Unquoted();
  const absl::Status problem = source::CheckIdentity(table, !preflight.must_publish);
  if (table.identity == Identity::kGeneratedKey) {
    findings.Add(preflight.replication.is_set_up() ? Severity::kWarning : Severity::kBlocker,
                 "generated_key", object, problem);
    return;
  }
  // A publication that is there has done that harm already, and refusing would not undo it.
  findings.Add(preflight.must_publish ? Severity::kBlocker : Severity::kWarning, "keyless_table",
               object, problem);
}

absl::Status CheckOwnership(pg::Connection& source, const Preflight& preflight,
                            Findings& findings) {
  std::vector<Oid> oids;
  for (const UserTable& table :
       preflight.must_publish ? preflight.to_publish : preflight.to_make_full)
    oids.push_back(table.oid);
  if (oids.empty()) return absl::OkStatus();
  return findings.AddRows(Severity::kBlocker, source, source::kOwnershipSql,
                          {pg::ArrayLiteral(oids)});
}

absl::StatusOr<std::vector<source::PublishedTable>> CheckNewPublication(
    const Options& options, pg::Connection& source, const std::vector<UserTable>& tables,
    Preflight& preflight, Findings& findings) {
  std::set<Oid> candidates = source::OidsOf(tables);
  candidates.insert(preflight.job_tables.begin(), preflight.job_tables.end());
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   Select(source, preflight.replication, candidates, &findings));
  if (preflight.publication) {
    ASSIGN_OR_RETURN(const std::set<Oid> listed,
                     source::ListPublishedOids(source, preflight.replication.publication));
    if (!absl::c_includes(selected, listed)) {
      findings.Block(
          "other_selection", preflight.replication.publication,
          Refusal(absl::StrFormat("publication \"%s\" is left from an earlier start, and has "
                                  "tables that are not selected",
                                  preflight.replication.publication),
                  "Run pgbarge drop, and start again."));
    }
  }
  std::vector<source::PublishedTable> published;
  for (const UserTable& table : tables) {
    if (!selected.contains(table.oid)) continue;
    CheckIdentity(options, table, preflight, findings);
    preflight.to_publish.push_back(table);
    published.push_back({.name = table.name, .oid = table.oid});
  }
  if (published.empty()) {
    findings.Block("no_tables", "source",
                   tables.empty()
                       ? Refusal("the source database has no tables to replicate",
                                 "Check the database name in --source.")
                       : Refusal("no table is selected", "Check --tables and --exclude-tables."));
  }
  return published;
}

absl::StatusOr<std::vector<source::PublishedTable>> CheckExistingPublication(
    const Options& options, pg::Connection& source, const std::vector<UserTable>& tables,
    Preflight& preflight, Findings& findings) {
  const state::Replication& replication = preflight.replication;
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   Select(source, replication, source::OidsOf(tables)));
  ASSIGN_OR_RETURN(const std::set<Oid> published,
                   source::ListPublishedOids(source, replication.publication));
  std::set<Oid> former_members;  // They have a finding of their own.
  for (const source::PublishedObject& member : replication.members)
    former_members.insert(member.object_oid);
  for (const UserTable& table : tables) {
    if (published.contains(table.oid)) {
      CheckIdentity(options, table, preflight, findings);
    } else if (replication.owns_publication && selected.contains(table.oid) &&
               !former_members.contains(table.oid)) {
      preflight.unpublished.push_back(table);
    }
  }
  RETURN_IF_ERROR(findings.AddRows(Severity::kWarning, source, source::kPublicationSql,
                                   {absl::StrCat(preflight.publication->oid)}));
  return source::ListPublishedTables(source, replication.publication);
}

}  // namespace

absl::Status CheckCanPublish(const Options& options, pg::Connection& source, Preflight& preflight,
                             Findings& findings) {
  for (const UserTable& table : preflight.to_publish)
    CheckIdentity(options, table, preflight, findings);
  return CheckOwnership(source, preflight, findings);
}

absl::StatusOr<std::vector<source::PublishedTable>> CheckSourceTables(const Options& options,
                                                                      pg::Connection& source,
                                                                      Preflight& preflight,
                                                                      Findings& findings) {
  ASSIGN_OR_RETURN(const std::vector<UserTable> tables, source::ListUserTables(source));
  const auto check = preflight.must_publish ? &CheckNewPublication : &CheckExistingPublication;
  ASSIGN_OR_RETURN(std::vector<source::PublishedTable> published,
                   check(options, source, tables, preflight, findings));
  RETURN_IF_ERROR(CheckOwnership(source, preflight, findings));
  return published;
}

}  // namespace pgbarge::replicator
