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

void CheckIdentity(const Options& options, const UserTable& table, Survey& survey,
                   Findings& findings) {
  using Identity = UserTable::Identity;
  const source::Publication publication = survey.publication.value_or(source::Publication());
  if (table.identity == Identity::kUsable || !(publication.updates || publication.deletes)) return;
  if (options.keyless == Keyless::kFull && table.identity != Identity::kVirtualColumn) {
    survey.to_make_full.push_back(table);
    return;
  }
  const std::string object = table.name.Unquoted();
  const absl::Status problem = source::CheckIdentity(table, !survey.must_publish);
  if (table.identity == Identity::kGeneratedKey) {
    findings.Add(survey.replication.is_set_up() ? Severity::kWarning : Severity::kBlocker,
                 "generated_key", object, problem);
    return;
  }
  // A publication that is there has done that harm already, and refusing would not undo it.
  findings.Add(survey.must_publish ? Severity::kBlocker : Severity::kWarning, "keyless_table",
               object, problem);
}

absl::Status CheckOwnership(pg::Connection& source, const Survey& survey, Findings& findings) {
  std::vector<Oid> oids;
  for (const UserTable& table : survey.must_publish ? survey.to_publish : survey.to_make_full)
    oids.push_back(table.oid);
  if (oids.empty()) return absl::OkStatus();
  return findings.AddRows(Severity::kBlocker, source, source::kOwnershipSql,
                          {pg::ArrayLiteral(oids)});
}

absl::StatusOr<std::vector<source::PublishedTable>> CheckNewPublication(
    const Options& options, pg::Connection& source, const std::vector<UserTable>& tables,
    Survey& survey, Findings& findings) {
  std::set<Oid> candidates = source::OidsOf(tables);
  candidates.insert(survey.job_tables.begin(), survey.job_tables.end());
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   Select(source, survey.replication, candidates, &findings));
  if (survey.publication) {
    ASSIGN_OR_RETURN(const std::set<Oid> listed,
                     source::ListPublishedOids(source, survey.replication.publication));
    if (!absl::c_includes(selected, listed)) {
      findings.Block(
          "other_selection", survey.replication.publication,
          Refusal(absl::StrFormat("publication \"%s\" is left from an earlier start, and has "
                                  "tables that are not selected",
                                  survey.replication.publication),
                  "Run pgbarge drop, and start again."));
    }
  }
  std::vector<source::PublishedTable> published;
  for (const UserTable& table : tables) {
    if (!selected.contains(table.oid)) continue;
    CheckIdentity(options, table, survey, findings);
    survey.to_publish.push_back(table);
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
    Survey& survey, Findings& findings) {
  const state::Replication& replication = survey.replication;
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   Select(source, replication, source::OidsOf(tables)));
  ASSIGN_OR_RETURN(const std::set<Oid> published,
                   source::ListPublishedOids(source, replication.publication));
  std::set<Oid> former_members;  // They have a finding of their own.
  for (const source::Member& member : replication.members) former_members.insert(member.object_oid);
  for (const UserTable& table : tables) {
    if (published.contains(table.oid)) {
      CheckIdentity(options, table, survey, findings);
    } else if (replication.owns_publication && selected.contains(table.oid) &&
               !former_members.contains(table.oid)) {
      survey.unpublished.push_back(table);
    }
  }
  RETURN_IF_ERROR(findings.AddRows(Severity::kWarning, source, source::kPublicationSql,
                                   {absl::StrCat(survey.publication->oid)}));
  return source::ListPublishedTables(source, replication.publication);
}

}  // namespace

absl::Status CheckCanPublish(const Options& options, pg::Connection& source, Survey& survey,
                             Findings& findings) {
  for (const UserTable& table : survey.to_publish) CheckIdentity(options, table, survey, findings);
  return CheckOwnership(source, survey, findings);
}

absl::StatusOr<std::vector<source::PublishedTable>> CheckSourceTables(const Options& options,
                                                                      pg::Connection& source,
                                                                      Survey& survey,
                                                                      Findings& findings) {
  ASSIGN_OR_RETURN(const std::vector<UserTable> tables, source::ListUserTables(source));
  const auto check = survey.must_publish ? &CheckNewPublication : &CheckExistingPublication;
  ASSIGN_OR_RETURN(std::vector<source::PublishedTable> published,
                   check(options, source, tables, survey, findings));
  RETURN_IF_ERROR(CheckOwnership(source, survey, findings));
  return published;
}

}  // namespace pgbarge::replicator
