#include "lib/cdc/publication.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/prerequisites.h"
#include "lib/source/publication_ddl.h"

namespace pgbarge::cdc {
namespace {

using source::UserTable;
using Identity = UserTable::Identity;

// Partitioned tables whose partitions are all in $1, and whose future ones will have a key. Listing
// one in a publication takes those in from their first row.
constexpr const char* kParentsSql = R"(
    SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_index ON indrelid = c.oid AND indisprimary AND indisvalid AND indimmediate
    WHERE relkind = 'p' AND relpersistence = 'p' AND NOT EXISTS (
        SELECT FROM pg_partition_tree(c.oid) WHERE isleaf AND relid <> ALL ($1::oid[])))";

absl::StatusOr<std::vector<UserTable>> ListTables(pg::Connection& source) {
  return source::ListUserTables(source, {}, source::Reader::kConsumer);
}

std::vector<UserTable> Only(std::vector<UserTable> tables, const std::set<Oid>& oids) {
  std::erase_if(tables, [&](const UserTable& table) { return !oids.contains(table.oid); });
  return tables;
}

// Reports a pattern without a match in `no_match`, if given: what one once matched may be gone.
absl::StatusOr<std::vector<UserTable>> Select(pg::Connection& source,
                                              const source::PublicationComment& comment,
                                              const std::vector<UserTable>& tables,
                                              absl::Status* no_match = nullptr) {
  ASSIGN_OR_RETURN(
      const std::set<Oid> selected,
      catalog::Select(source, comment.tables, comment.excluded_tables, source::OidsOf(tables),
                      [&](const catalog::Pattern& /*pattern*/, const absl::Status& problem) {
                        if (no_match != nullptr) no_match->Update(problem);
                      }));
  return Only(tables, selected);
}

absl::StatusOr<std::vector<UserTable>> SelectParents(pg::Connection& source,
                                                     const source::PublicationComment& comment,
                                                     std::vector<UserTable> leaves) {
  std::erase_if(leaves, [](const UserTable& leaf) { return leaf.identity != Identity::kUsable; });
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query(kParentsSql, {pg::ArrayLiteral(source::OidsOf(leaves))}));
  std::vector<UserTable> parents;
  for (const pg::Row row : result.rows()) {
    parents.push_back({.oid = row.ObjectId(0), .name = {row.Text(1), row.Text(2)}});
  }
  return Select(source, comment, parents);
}

absl::Status RefuseForAll(const std::vector<std::string>& problems) {
  return problems.empty() ? absl::OkStatus()
                          : absl::FailedPreconditionError(absl::StrJoin(problems, "\n"));
}

// Leaves in `tables` those to make FULL, and returns what is wrong with the others.
absl::Status SortOutIdentities(Keyless keyless, bool are_published,
                               std::vector<UserTable>& tables) {
  std::vector<std::string> problems;
  std::erase_if(tables, [&](const UserTable& table) {
    if (table.identity == Identity::kUsable) return true;
    if (keyless == Keyless::kFull && table.identity != Identity::kVirtualColumn) return false;
    problems.emplace_back(source::CheckIdentity(table, are_published).message());
    return true;
  });
  return RefuseForAll(problems);
}

}  // namespace

absl::Status Require(pg::Connection& source, const char* sql,
                     const std::vector<std::string>& parameters) {
  ASSIGN_OR_RETURN(const pg::Result unmet, source.Query(sql, parameters));
  std::vector<std::string> problems;
  for (const pg::Row row : unmet.rows())
    problems.emplace_back(Refusal(row.Text(2), row.Text(3)).message());
  return RefuseForAll(problems);
}

absl::StatusOr<Publication> Publication::Find(pg::Connection& source, const ConsumeOptions& options,
                                              bool slot_exists) {
  ASSIGN_OR_RETURN(const auto all, source::ListPublications(source));
  const auto commented = absl::c_find_if(
      all, [&](const auto& entry) { return entry.second.comment.slots.contains(options.slot); });
  Publication publication(source, options);
  std::string& name = publication.name_;
  name = options.publication.empty() ? options.slot : options.publication;
  if (commented != all.end()) {
    if (commented->second.comment.consumers.contains(options.slot) &&
        !options.publication.empty() && name != commented->first) {
      return Refusal(absl::StrFormat("slot \"%s\" goes with publication \"%s\", not \"%s\"",
                                     options.slot, commented->first, name),
                     "Leave out --publication to resume, or give the new one its own --slot.");
    }
    name = commented->first;
  }
  if (all.contains(name)) {
    publication.state_ = all.at(name);
  } else {
    const std::set<std::string> slot = {options.slot};
    publication.state_.comment = {.slots = slot,
                                  .consumers = slot,
                                  .starting = slot,
                                  .has_selection = true,
                                  .tables = options.tables,
                                  .excluded_tables = options.excluded_tables};
    RETURN_IF_ERROR(source::CheckNoCaseVariant(all, name));
  }
  publication.must_fill_ =
      !slot_exists && publication.state_.comment.starting.contains(options.slot);
  RETURN_IF_ERROR(publication.CheckFits(slot_exists));
  RETURN_IF_ERROR(publication.CheckSameSelection());
  return publication;
}

absl::Status Publication::CheckFits(bool slot_exists) const {
  const std::string& slot = options_.slot;
  // Decoding looks a publication up as of each change, so it would not find a younger one.
  if (!exists() && slot_exists) {
    return Refusal(
        absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not", slot, name_),
        "The slot may be that of a replication or another consumer, which would miss what is read "
        "here: give another name as --slot. If it is this one's, give its --publication.");
  }
  if (!state_.comment.slots.contains(slot)) {
    if (state_.comment.starting.empty()) return absl::OkStatus();
    return Refusal(absl::StrFormat("publication \"%s\" is still being set up for slot \"%s\"",
                                   name_, *state_.comment.starting.begin()),
                   "Let that first start finish, or give another --publication.");
  }
  if (!state_.comment.consumers.contains(slot)) {
    return Refusal(
        absl::StrFormat("slot \"%s\" is that of a replication, which would miss what is read here",
                        slot),
        "Give another name as --slot.");
  }
  if (slot_exists || must_fill_) return absl::OkStatus();
  return Refusal(absl::StrFormat("slot \"%s\" no longer exists on the source, but its publication "
                                 "does, so changes may have been missed",
                                 slot),
                 kStartAfresh);
}

absl::Status Publication::CheckSameSelection() const {
  if (catalog::IsSameSelection(options_.tables, state_.comment.tables) &&
      catalog::IsSameSelection(options_.excluded_tables, state_.comment.excluded_tables)) {
    return absl::OkStatus();
  }
  return Refusal(
      state_.comment.has_selection
          ? absl::StrFormat(
                "publication \"%s\" was set up with --tables='%s' and --exclude-tables='%s'", name_,
                state_.comment.tables, state_.comment.excluded_tables)
          : absl::StrFormat("publication \"%s\" exists, and is used as it is", name_),
      "Leave out --tables and --exclude-tables, or give the new selection its own --slot and "
      "--publication.");
}

absl::Status Publication::Prepare() {
  if (must_fill_)
    return Annotate(Fill(), absl::StrFormat("could not set up publication \"%s\"", name_));
  absl::Status status = Reuse();
  // Listing a publication's tables waits for their locks, which reading their changes does not.
  if (!pg::LostLockWait(status)) return status;
  LOG(WARNING) << "could not check the published tables, as one is locked on the source";
  return absl::OkStatus();
}

absl::Status Publication::Fill() {
  ASSIGN_OR_RETURN(const Tables all, ListTables(source_));
  absl::Status no_match;
  ASSIGN_OR_RETURN(Tables tables, Select(source_, state_.comment, all, &no_match));
  RETURN_IF_ERROR(no_match);
  // Messages need a publication too, but no table.
  if (tables.empty() && !options_.messages) {
    return all.empty() ? Refusal("the source database has no tables",
                                 "Check the database name in --source.")
                       : Refusal("no table is selected", "Check --tables and --exclude-tables.");
  }
  Tables keyless = tables;
  RETURN_IF_ERROR(SortOutIdentities(options_.keyless, /*are_published=*/false, keyless));
  ASSIGN_OR_RETURN(const Tables parents, SelectParents(source_, state_.comment, tables));
  tables.insert(tables.end(), parents.begin(), parents.end());
  RETURN_IF_ERROR(
      Require(source_, source::kOwnershipSql, {pg::ArrayLiteral(source::OidsOf(tables))}));

  if (!exists()) {
    RETURN_IF_ERROR(Require(source_, source::kCreatePublicationSql));
    RETURN_IF_ERROR(source::CreatePublication(source_, name_, state_.comment));
    ASSIGN_OR_RETURN(auto publications, source::ListPublications(source_));
    state_ = publications[name_];
  }
  RETURN_IF_ERROR(MakeFull(keyless));
  ASSIGN_OR_RETURN(const auto members, source::ListPublishedObjects(source_, state_.oid));
  std::set<Oid> missing = source::OidsOf(tables);
  for (const source::PublishedObject& member : members) missing.erase(member.object_oid);
  RETURN_IF_ERROR(source::Publish(source_, name_, Only(tables, missing)));
  LOG(INFO) << "created publication \"" << name_ << "\" for " << tables.size() - parents.size()
            << " table(s)";
  return absl::OkStatus();
}

absl::Status Publication::Reuse() {
  ASSIGN_OR_RETURN(const pg::Result omissions,
                   source_.Query(source::kPublicationSql, {absl::StrCat(state_.oid)}));
  for (const pg::Row row : omissions.rows())
    LOG(WARNING) << row.Text(2) << "\nHINT: " << row.Text(3);
  if (!state_.updates && !state_.deletes) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tables all, ListTables(source_));
  ASSIGN_OR_RETURN(const std::set<Oid> published, source::ListPublishedOids(source_, name_));
  Tables keyless = Only(all, published);
  // The publication has done that harm already, and refusing would not undo it.
  const absl::Status problems =
      SortOutIdentities(options_.keyless, /*are_published=*/true, keyless);
  LOG_IF(WARNING, !problems.ok()) << problems.message();
  RETURN_IF_ERROR(
      Require(source_, source::kOwnershipSql, {pg::ArrayLiteral(source::OidsOf(keyless))}));
  return MakeFull(keyless);
}

absl::Status Publication::MakeFull(const Tables& tables) {
  if (tables.empty()) return absl::OkStatus();
  if (state_.comment.is_ours()) {
    for (const UserTable& table : tables) {
      ASSIGN_OR_RETURN(source::FormerIdentity former, source::ReadIdentity(source_, table.oid));
      if (former.kind != "f") state_.comment.made_full.push_back(std::move(former));
    }
    RETURN_IF_ERROR(source::CommentOnPublication(source_, name_, state_.comment));
  }
  for (const UserTable& table : tables) {
    RETURN_IF_ERROR(source::MakeIdentityFull(source_, table.name));
    LOG(INFO) << "set REPLICA IDENTITY FULL on table " << table.name.ToString();
  }
  return absl::OkStatus();
}

absl::Status Publication::RecordSlotExists() {
  // Read afresh, as another slot may have joined during a snapshot.
  ASSIGN_OR_RETURN(auto publications, source::ListPublications(source_));
  if (publications[name_].oid != state_.oid) {
    return Refusal(absl::StrFormat("publication \"%s\" has just been dropped", name_),
                   kStartAfresh);
  }
  source::PublicationComment& comment = publications[name_].comment;
  if (!comment.is_ours()) return absl::OkStatus();
  const bool was_starting = comment.starting.erase(options_.slot) > 0;
  if (!comment.slots.insert(options_.slot).second && !was_starting) return absl::OkStatus();
  comment.consumers.insert(options_.slot);
  absl::Status status = source::CommentOnPublication(source_, name_, comment);
  if (status.ok() || was_starting || IsInterruption(status)) return status;
  LOG(WARNING) << FirstLine(status)
               << "\nHINT: Dropping the slot that it was made for will end this one.";
  return absl::OkStatus();
}

absl::Status Publication::WarnOfMissingTables(std::set<Oid>& warned) {
  if (!state_.comment.has_selection) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tables all, ListTables(source_));
  ASSIGN_OR_RETURN(const std::set<Oid> published, source::ListPublishedOids(source_, name_));
  ASSIGN_OR_RETURN(const Tables selected, Select(source_, state_.comment, all));
  for (const UserTable& table : selected) {
    if (published.contains(table.oid) || !warned.insert(table.oid).second) continue;
    LOG(WARNING) << absl::StreamFormat(
        "table %s is not in publication \"%s\", so its changes are left out\nHINT: To get them "
        "from now on, see that it has a primary key, and run on the source: ALTER PUBLICATION %s "
        "ADD TABLE %s;",
        table.name.ToString(), name_, pg::QuoteIdentifier(name_), table.name.Quoted());
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::cdc
