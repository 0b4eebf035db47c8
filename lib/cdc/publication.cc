#include "lib/cdc/publication.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/catalog/requirements.h"
#include "lib/catalog/source_ddl.h"
#include "lib/pg/quote.h"

namespace pgbarge::cdc {
namespace {

using catalog::UserTable;
using Identity = UserTable::Identity;

// Partitioned tables whose partitions are all in $1, and whose future ones will have a key. Listing
// one in a publication takes those in from their first row.
constexpr const char* kParentsSql = R"(
    SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_index ON indrelid = c.oid AND indisprimary AND indisvalid AND indimmediate
    WHERE relkind = 'p' AND relpersistence = 'p' AND NOT EXISTS (
        SELECT FROM pg_partition_tree(c.oid) WHERE isleaf AND relid <> ALL ($1::oid[])))";

std::set<Oid> OidsOf(const std::vector<UserTable>& tables) {
  std::set<Oid> oids;
  for (const UserTable& table : tables) oids.insert(table.oid);
  return oids;
}

std::vector<UserTable> Only(std::vector<UserTable> tables, const std::set<Oid>& oids) {
  std::erase_if(tables, [&](const UserTable& table) { return !oids.contains(table.oid); });
  return tables;
}

// Reports a pattern without a match in `no_match`, if given: what one once matched may be gone.
absl::StatusOr<std::vector<UserTable>> Select(pg::Connection& source, const ConsumeOptions& options,
                                              const std::vector<UserTable>& tables,
                                              absl::Status* no_match = nullptr) {
  ASSIGN_OR_RETURN(
      const std::set<Oid> selected,
      catalog::Select(source, options.tables, options.excluded_tables, OidsOf(tables),
                      [&](const catalog::Pattern& /*pattern*/, const absl::Status& problem) {
                        if (no_match != nullptr) no_match->Update(problem);
                      }));
  return Only(tables, selected);
}

absl::StatusOr<std::vector<UserTable>> SelectParents(pg::Connection& source,
                                                     const ConsumeOptions& options,
                                                     std::vector<UserTable> leaves) {
  std::erase_if(leaves, [](const UserTable& leaf) { return leaf.identity != Identity::kUsable; });
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query(kParentsSql, {pg::ArrayLiteral(OidsOf(leaves))}));
  std::vector<UserTable> parents;
  for (const pg::Row row : result.rows()) {
    parents.push_back({.oid = row.ObjectId(0), .name = {row.Text(1), row.Text(2)}});
  }
  return Select(source, options, parents);
}

// Leaves in `tables` those to make FULL, and returns what is wrong with the others.
absl::Status SortOutIdentities(Keyless keyless, bool are_published,
                               std::vector<UserTable>& tables) {
  std::vector<std::string> problems;
  std::erase_if(tables, [&](const UserTable& table) {
    if (table.identity == Identity::kUsable) return true;
    if (keyless == Keyless::kFull && table.identity != Identity::kVirtualColumn) return false;
    problems.emplace_back(catalog::CheckIdentity(table, are_published).message());
    return true;
  });
  return problems.empty() ? absl::OkStatus()
                          : absl::FailedPreconditionError(absl::StrJoin(problems, "\n"));
}

}  // namespace

absl::Status Require(pg::Connection& source, const char* sql,
                     const std::vector<std::string>& parameters) {
  ASSIGN_OR_RETURN(const pg::Result unmet, source.Query(sql, parameters));
  std::vector<std::string> problems;
  for (const pg::Row row : unmet.rows())
    problems.emplace_back(Refusal(row.Text(2), row.Text(3)).message());
  return problems.empty() ? absl::OkStatus()
                          : absl::FailedPreconditionError(absl::StrJoin(problems, "\n"));
}

absl::StatusOr<Publication> Publication::Find(pg::Connection& source, const ConsumeOptions& options,
                                              bool slot_exists) {
  ASSIGN_OR_RETURN(const auto all, catalog::ListPublications(source));
  const auto stamped = absl::c_find_if(
      all, [&](const auto& entry) { return entry.second.stamp.slots.contains(options.slot); });
  Publication publication(source, options);
  std::string& name = publication.name_;
  name = options.publication.empty() ? options.slot : options.publication;
  if (stamped != all.end()) {
    if (!options.publication.empty() && name != stamped->first) {
      return Refusal(absl::StrFormat("slot \"%s\" goes with publication \"%s\", not \"%s\"",
                                     options.slot, stamped->first, name),
                     "Leave out --publication to resume, or give the new one its own --slot.");
    }
    name = stamped->first;
  }
  if (all.contains(name)) {
    publication.found_ = all.at(name);
  } else {
    RETURN_IF_ERROR(catalog::CheckNoLookalike(all, name));
  }
  publication.must_fill_ =
      !slot_exists &&
      (!publication.found_ || publication.found_->stamp.starting.contains(options.slot));
  RETURN_IF_ERROR(publication.CheckFits(slot_exists));
  return publication;
}

absl::Status Publication::CheckFits(bool slot_exists) const {
  const std::string& slot = options_.slot;
  // Decoding looks a publication up as of each change, so it would not find a younger one.
  if (!found_) {
    return slot_exists
               ? Refusal(
                     absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not", slot,
                                     name_),
                     "Give as --publication one that is older than the slot, or use a new --slot.")
               : absl::OkStatus();
  }
  const catalog::Stamp& stamp = found_->stamp;
  if (!stamp.slots.contains(slot)) {
    if (!stamp.starting.empty()) {
      return Refusal(absl::StrFormat("publication \"%s\" is still being set up for slot \"%s\"",
                                     name_, *stamp.starting.begin()),
                     "Let that first start finish, or give another --publication.");
    }
    return has_patterns()
               ? Refusal(absl::StrFormat("publication \"%s\" exists, and is used as it is", name_),
                         "Leave out --tables and --exclude-tables, or give a new --publication.")
               : absl::OkStatus();
  }
  if (!stamp.consumers.contains(slot)) {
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

absl::Status Publication::Prepare() { return must_fill_ ? Fill() : Reuse(); }

absl::Status Publication::Fill() {
  ASSIGN_OR_RETURN(const Tables all, catalog::ListUserTables(source_));
  absl::Status no_match;
  ASSIGN_OR_RETURN(Tables tables, Select(source_, options_, all, &no_match));
  RETURN_IF_ERROR(no_match);
  // Messages need a publication too, but no table.
  if (tables.empty() && !options_.messages) {
    return all.empty() ? Refusal("the source database has no tables",
                                 "Check the database name in --source.")
                       : Refusal("no table is selected", "Check --tables and --exclude-tables.");
  }
  Tables keyless = tables;
  RETURN_IF_ERROR(SortOutIdentities(options_.keyless, /*are_published=*/false, keyless));
  ASSIGN_OR_RETURN(const Tables parents, SelectParents(source_, options_, tables));
  tables.insert(tables.end(), parents.begin(), parents.end());
  RETURN_IF_ERROR(Require(source_, catalog::kOwnershipSql, {pg::ArrayLiteral(OidsOf(tables))}));

  if (!found_) {
    RETURN_IF_ERROR(Require(source_, catalog::kCreatePublicationSql));
    const std::set<std::string> slot = {options_.slot};
    RETURN_IF_ERROR(catalog::CreatePublication(
        source_, name_, {.slots = slot, .consumers = slot, .starting = slot}));
    ASSIGN_OR_RETURN(auto publications, catalog::ListPublications(source_));
    found_ = publications[name_];
  }
  ASSIGN_OR_RETURN(const std::set<Oid> published, catalog::ListPublishedOids(source_, name_));
  RETURN_IF_ERROR(CheckAllSelected(all, published, OidsOf(tables)));
  RETURN_IF_ERROR(MakeFull(keyless));
  ASSIGN_OR_RETURN(const auto members, catalog::ListMembers(source_, found_->oid));
  std::set<Oid> missing = OidsOf(tables);
  for (const catalog::Member& member : members) missing.erase(member.object_oid);
  RETURN_IF_ERROR(catalog::Publish(source_, name_, Only(tables, missing)));
  LOG(INFO) << "created publication \"" << name_ << "\" for " << tables.size() - parents.size()
            << " table(s)";
  return absl::OkStatus();
}

absl::Status Publication::Reuse() {
  ASSIGN_OR_RETURN(const Tables all, catalog::ListUserTables(source_));
  ASSIGN_OR_RETURN(const std::set<Oid> published, catalog::ListPublishedOids(source_, name_));
  ASSIGN_OR_RETURN(const Tables selected, Select(source_, options_, all));
  RETURN_IF_ERROR(CheckAllSelected(all, published, OidsOf(selected)));
  if (!found_->updates && !found_->deletes) return absl::OkStatus();
  Tables keyless = Only(all, published);
  // The publication has done that harm already, and refusing would not undo it.
  const absl::Status problems =
      SortOutIdentities(options_.keyless, /*are_published=*/true, keyless);
  LOG_IF(WARNING, !problems.ok()) << problems.message();
  RETURN_IF_ERROR(Require(source_, catalog::kOwnershipSql, {pg::ArrayLiteral(OidsOf(keyless))}));
  return MakeFull(keyless);
}

absl::Status Publication::CheckAllSelected(const Tables& tables, const std::set<Oid>& published,
                                           const std::set<Oid>& selected) const {
  for (const UserTable& table : tables) {
    if (!published.contains(table.oid) || selected.contains(table.oid)) continue;
    return Refusal(
        absl::StrFormat("publication \"%s\" was set up with table %s, which is not selected now",
                        name_, table.name.ToString()),
        "Leave out --tables and --exclude-tables to resume, or give the new selection its own "
        "--slot.");
  }
  return absl::OkStatus();
}

absl::Status Publication::MakeFull(const Tables& tables) {
  if (tables.empty()) return absl::OkStatus();
  catalog::Stamp& stamp = found_->stamp;
  if (stamp.is_ours()) {
    for (const UserTable& table : tables) {
      ASSIGN_OR_RETURN(catalog::FormerIdentity former, catalog::ReadIdentity(source_, table.oid));
      if (former.kind != "f") stamp.made_full.push_back(std::move(former));
    }
    RETURN_IF_ERROR(catalog::StampPublication(source_, name_, stamp));
  }
  for (const UserTable& table : tables) {
    RETURN_IF_ERROR(catalog::MakeIdentityFull(source_, table.name));
    LOG(INFO) << "set REPLICA IDENTITY FULL on table " << table.name.ToString();
  }
  return absl::OkStatus();
}

absl::Status Publication::NoteSlotExists() {
  // Read afresh, as another slot may have joined during a snapshot.
  ASSIGN_OR_RETURN(auto publications, catalog::ListPublications(source_));
  catalog::Stamp& stamp = publications[name_].stamp;
  if (!stamp.is_ours()) return absl::OkStatus();
  const bool was_starting = stamp.starting.erase(options_.slot) > 0;
  if (!stamp.slots.insert(options_.slot).second && !was_starting) return absl::OkStatus();
  stamp.consumers.insert(options_.slot);
  absl::Status status = catalog::StampPublication(source_, name_, stamp);
  if (status.ok() || was_starting || IsInterruption(status)) return status;
  LOG(WARNING) << FirstLine(status)
               << "\nHINT: Dropping the slot that it was made for will end this one.";
  return absl::OkStatus();
}

absl::Status Publication::WarnOfMissingTables(std::set<Oid>& warned) {
  if (!found_->stamp.consumers.contains(options_.slot)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tables all, catalog::ListUserTables(source_));
  ASSIGN_OR_RETURN(const std::set<Oid> published, catalog::ListPublishedOids(source_, name_));
  ASSIGN_OR_RETURN(const Tables selected, Select(source_, options_, all));
  for (const UserTable& table : selected) {
    // An older table was left out by the patterns of the first start.
    if (published.contains(table.oid) || (!has_patterns() && table.oid < found_->oid) ||
        !warned.insert(table.oid).second)
      continue;
    LOG(WARNING) << absl::StreamFormat(
        "table %s is not in publication \"%s\", so its changes are left out\nHINT: To get them "
        "from now on, see that it has a primary key, and run on the source: ALTER PUBLICATION %s "
        "ADD TABLE %s;",
        table.name.ToString(), name_, pg::QuoteIdentifier(name_), table.name.Quoted());
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::cdc
