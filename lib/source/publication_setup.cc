#include "lib/source/publication_setup.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/quote.h"
#include "lib/source/prerequisites.h"
#include "lib/source/publication_ddl.h"

namespace pgbarge::source {
namespace {

// Selects the partitioned tables whose partitions are all in $1, and whose future ones will have a
// key. A publication that lists such a table includes its new partitions from their first row.
constexpr const char* kParentsSql = R"(
    SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_index ON indrelid = c.oid AND indisprimary AND indisvalid AND indimmediate
    WHERE relkind = 'p' AND relpersistence = 'p' AND NOT EXISTS (
        SELECT FROM pg_partition_tree(c.oid) WHERE isleaf AND relid <> ALL ($1::oid[])))";

std::vector<UserTable> OnlyAmong(std::vector<UserTable> tables, const std::set<Oid>& oids) {
  std::erase_if(tables, [&](const UserTable& table) { return !oids.contains(table.oid); });
  return tables;
}

absl::Status AddSelectedParents(pg::Connection& source, const TablePatterns& patterns,
                                std::vector<UserTable>& tables) {
  std::vector<UserTable> keyed = tables;
  std::erase_if(
      keyed, [](const UserTable& table) { return table.identity != UserTable::Identity::kUsable; });
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query(kParentsSql, {pg::ArrayLiteral(OidsOf(keyed))}));
  const auto parents = Collect(result.rows(), [](pg::Row row) {
    return UserTable{.oid = row.ObjectId(0), .name = {row.Text(1), row.Text(2)}};
  });
  ASSIGN_OR_RETURN(const std::set<Oid> selected, SelectTables(source, patterns, OidsOf(parents)));
  for (const UserTable& parent : OnlyAmong(parents, selected)) tables.push_back(parent);
  return absl::OkStatus();
}

absl::StatusOr<PublicationPlan> PlanFilling(pg::Connection& source,
                                            const PublicationRequest& request,
                                            const std::vector<UserTable>& all, Findings& findings) {
  // A pattern that matches only pg_cron's tables is no mistake, though they are not published.
  ASSIGN_OR_RETURN(std::set<Oid> candidates, ListJobTables(source));
  candidates.merge(OidsOf(all));
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   SelectTables(source, *request.selection, candidates, &findings));
  PublicationPlan plan = {.to_publish = OnlyAmong(all, selected)};
  if (request.reader == Reader::kConsumer && request.selection->tables.empty()) {
    std::erase_if(plan.to_publish, [](const UserTable& table) {
      return table.name.schema == catalog::kOutboxSchema;
    });
  }
  ASSIGN_OR_RETURN(const auto filters,
                   ResolveFilters(source, request.selection->filters, selected, &findings));
  RETURN_IF_ERROR(AttachFilters(source, filters, plan.to_publish));
  if (plan.to_publish.empty() && !request.may_be_empty) {
    findings.Block("no_tables", "source",
                   all.empty()
                       ? Refusal("the source database has no tables to replicate",
                                 "Check the database name in --source.")
                       : Refusal("no table is selected", "Check --tables and --exclude-tables."));
  }
  // Without capture, only this gives a consumer each change to a new partition.
  if (request.reader == Reader::kConsumer) {
    RETURN_IF_ERROR(AddSelectedParents(source, *request.selection, plan.to_publish));
  }
  ASSIGN_OR_RETURN(plan.to_make_full, CheckPublishable(source, request, plan.to_publish, findings));
  if (!request.existing) {
    RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, source, kCreatePublicationSql));
  }
  return plan;
}

}  // namespace

absl::StatusOr<std::set<Oid>> SelectTables(pg::Connection& source, const TablePatterns& patterns,
                                           std::set<Oid> candidates, Findings* findings) {
  return catalog::Select(source, patterns.tables, patterns.excluded_tables,
                         patterns.filters.excluded_data, std::move(candidates),
                         [&](const catalog::Pattern& pattern, const absl::Status& problem) {
                           if (findings != nullptr)
                             findings->Block("no_match", pattern.text, problem);
                         });
}

absl::StatusOr<PublicationPlan> PlanPublication(pg::Connection& source,
                                                const PublicationRequest& request,
                                                Findings& findings) {
  std::vector<UserTable> all;
  const auto list_all = [&] { return Store(ListUserTables(source, {}, request.reader), all); };
  if (request.must_fill) {
    RETURN_IF_ERROR(list_all());
    return PlanFilling(source, request, all, findings);
  }

  std::set<Oid> published;
  RETURN_IF_ERROR(pg::Overlap(
      {&source}, {list_all,
                  [&] {
                    return findings.AddRows(Severity::kWarning, source, kPublicationSql,
                                            {absl::StrCat(request.existing->oid)});
                  },
                  [&] { return Store(ListPublishedOids(source, request.name), published); }}));
  PublicationPlan plan;
  if (request.selection) {
    ASSIGN_OR_RETURN(std::set<Oid> missing, SelectTables(source, *request.selection, OidsOf(all)));
    std::erase_if(missing, [&](Oid oid) { return published.contains(oid); });
    plan.unpublished = OnlyAmong(all, missing);
    if (!missing.empty()) {
      ASSIGN_OR_RETURN(const auto filters,
                       ResolveFilters(source, request.selection->filters, missing));
      RETURN_IF_ERROR(AttachFilters(source, filters, plan.unpublished));
    }
  }
  ASSIGN_OR_RETURN(plan.to_make_full,
                   CheckPublishable(source, request, OnlyAmong(all, published), findings));
  return plan;
}

absl::StatusOr<std::vector<UserTable>> CheckPublishable(pg::Connection& source,
                                                        const PublicationRequest& request,
                                                        const std::vector<UserTable>& tables,
                                                        Findings& findings) {
  using enum UserTable::Identity;
  const bool needs_identity =
      !request.existing || request.existing->updates || request.existing->deletes;
  std::vector<UserTable> to_make_full;
  for (const UserTable& table : tables) {
    findings.Block("filter_rejected", table.name.Unquoted(), table.filter.problem);
    if (table.identity == kUsable || !needs_identity || !table.filter.problem.ok()) continue;
    if (request.makes_keyless_full && table.identity != kVirtualColumn) {
      to_make_full.push_back(table);
      continue;
    }
    // A keyless table that is published already breaks the application's UPDATE and DELETE, and a
    // refusal would not undo that.
    const bool blocks = table.identity == kGeneratedKey ? !request.is_resume : request.must_fill;
    const char* name = table.identity == kGeneratedKey ? "generated_key" : "keyless_table";
    findings.Add(blocks ? Severity::kBlocker : Severity::kWarning,
                 table.identity == kLacksFilterColumn ? "filter_rejected" : name,
                 table.name.Unquoted(), CheckIdentity(table, /*is_published=*/!request.must_fill));
  }
  if (const std::set<Oid> altered = OidsOf(request.must_fill ? tables : to_make_full);
      !altered.empty()) {
    RETURN_IF_ERROR(
        findings.AddRows(Severity::kBlocker, source, kOwnershipSql, {pg::ArrayLiteral(altered)}));
  }
  return to_make_full;
}

absl::Status ApplyPublicationPlan(
    pg::Connection& source, const std::string& name, Oid oid, const PublicationPlan& plan,
    absl::FunctionRef<absl::Status(const std::vector<FormerIdentity>&)> store) {
  std::vector<FormerIdentity> identities;
  for (const UserTable& table : plan.to_make_full) {
    ASSIGN_OR_RETURN(const FormerIdentity former, ReadIdentity(source, table.oid));
    if (former.kind != "f") identities.push_back(former);
  }
  if (!identities.empty()) {
    RETURN_IF_ERROR(store(identities));
  }
  for (const UserTable& table : plan.to_make_full) {
    RETURN_IF_ERROR(MakeIdentityFull(source, table.name));
    LOG(INFO) << "set REPLICA IDENTITY FULL on table " << table.name.ToString();
  }
  if (plan.to_publish.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto members, ListPublishedObjects(source, oid));
  std::set<Oid> missing = OidsOf(plan.to_publish);
  for (const PublishedObject& member : members) missing.erase(member.object_oid);
  return Publish(source, name, OnlyAmong(plan.to_publish, missing));
}

absl::Status JoinPublication(pg::Connection& source, const std::string& name, Oid oid,
                             const std::string& slot, Reader reader) {
  // The comment is read afresh, as another slot may have joined meanwhile.
  ASSIGN_OR_RETURN(auto publications, ListPublications(source));
  if (publications[name].oid != oid) {
    return Refusal(absl::StrFormat("publication \"%s\" has just been dropped", name),
                   "Run pgbarge drop, and start again.");
  }
  const PublicationComment& before = publications[name].comment;
  PublicationComment comment = before;
  comment.Forget(slot);
  comment.slots.insert(slot);
  if (reader == Reader::kConsumer) comment.consumers.insert(slot);
  if (!before.is_ours() || comment.ToString() == before.ToString()) return absl::OkStatus();
  absl::Status status = CommentOnPublication(source, name, comment);
  if (status.ok() || before.starting.contains(slot) || IsInterruption(status)) return status;
  LOG(WARNING) << FirstLine(status)
               << "\nHINT: Dropping the slot that it was made for will end this one.";
  return absl::OkStatus();
}

}  // namespace pgbarge::source
