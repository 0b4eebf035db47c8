#include "lib/replicator/preflight.h"

#include <set>

#include "absl/strings/str_format.h"
#include "lib/apply/plan.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection_string.h"
#include "lib/spool/spool.h"

namespace pgbarge::replicator {
namespace {

constexpr size_t kLongestName = 63;

absl::Status CheckSlot(const catalog::Slot& slot, const std::string& name) {
  const auto unusable = [&](absl::string_view problem) {
    return Refusal(absl::StrFormat("cannot use slot \"%s\": %s", name, problem),
                   "Give another name as --slot, and pgbarge creates that slot.");
  };
  if (slot.plugin != "pgoutput") return unusable("it is not a logical slot that uses pgoutput");
  if (!slot.in_this_database) return unusable("it belongs to another database");
  if (slot.temporary) return unusable("it is temporary");
  if (slot.two_phase) return unusable("it decodes prepared transactions (two_phase)");
  if (slot.invalidated) {
    return Refusal(
        absl::StrFormat("slot \"%s\" was invalidated, and changes that it held are gone", name),
        "Raise max_slot_wal_keep_size, copy the data afresh, and start over with a new slot.");
  }
  return absl::OkStatus();
}

// What is wrong with publishing `table`, if anything. An existing publication that breaks the
// application's updates has done so already, and may be meant for inserts only.
absl::Status CheckIdentity(const catalog::UserTable& table, bool already_published) {
  using Identity = catalog::UserTable::Identity;
  const std::string name = table.name.ToString();
  const std::string make_full =
      absl::StrFormat("ALTER TABLE %s REPLICA IDENTITY FULL;", table.name.Quoted());
  if (table.identity == Identity::kGeneratedKey) {
    return Refusal(absl::StrFormat("the key of table %s has a generated column, which this source "
                                   "does not send",
                                   name),
                   absl::StrCat("Run on the source: ", make_full));
  }
  if (already_published || table.identity == Identity::kUsable) return absl::OkStatus();
  const bool is_keyless = table.identity == Identity::kMissing;
  return Refusal(
      absl::StrFormat("table %s has %s, so publishing it would make its UPDATE and DELETE fail",
                      name,
                      is_keyless ? "no replica identity"
                                 : "REPLICA IDENTITY FULL and a virtual generated column"),
      absl::StrCat("Give it a primary key that is not deferrable, with REPLICA IDENTITY DEFAULT",
                   is_keyless ? "; or run on the source: " + make_full : "."));
}

// The tables as the stream would describe them now, but for their keys.
absl::StatusOr<std::vector<cdc::Table>> Describe(pg::Connection& source,
                                                 const std::vector<catalog::PublishedTable>& tables,
                                                 const std::vector<catalog::TableName>& names) {
  ASSIGN_OR_RETURN(const auto described, catalog::DescribeTables(source, names));
  std::vector<cdc::Table> result;
  for (const catalog::PublishedTable& table : tables) {
    if (!described.contains(table.name)) continue;  // Dropped just now.
    result.push_back({.schema = table.name.schema, .name = table.name.name});
    for (const catalog::Column& column : described.at(table.name).columns) {
      const bool is_sendable =
          !column.generated || (source.server_version() >= 180000 && !column.is_virtual);
      if (!is_sendable || !(table.columns.empty() || table.columns.contains(column.name))) {
        continue;
      }
      result.back().columns.push_back({.name = column.name,
                                       .type_oid = column.type_oid,
                                       .type_modifier = column.type_modifier});
    }
  }
  return result;
}

}  // namespace

absl::Status CheckOptions(const Options& options) {
  for (const auto& [flag, text] :
       {std::pair("--source", &options.source), std::pair("--target", &options.target)}) {
    RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(*text), flag));
  }
  if (options.slot.empty() || options.slot.size() > kLongestName ||
      options.slot.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") !=
          std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--slot: \"%s\" is not a slot name; use 1 to 63 lower-case letters, digits "
                        "and underscores",
                        options.slot));
  }
  if (options.publication.size() > kLongestName) {
    return absl::InvalidArgumentError("--publication: use a name of at most 63 bytes");
  }
  if (options.memory_limit < kMiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--memory-limit: %s is too little; give at least 1MB, with its unit",
                        FormatByteSize(options.memory_limit)));
  }
  if (options.catch_up_lag < 64 * kKiB || options.catch_up_lag > kTiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--catch-up-lag: %s is out of range; give 64kB to 1TB, with its unit",
                        FormatByteSize(options.catch_up_lag)));
  }
  return spool::Spool::Open(options.memory_limit, options.spill_directory).status();
}

absl::StatusOr<std::optional<catalog::Slot>> FindUsableSlot(pg::Connection& source,
                                                            const std::string& name) {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(5);
  while (true) {
    ASSIGN_OR_RETURN(std::optional<catalog::Slot> slot, catalog::FindSlot(source, name));
    if (!slot) return slot;
    RETURN_IF_ERROR(CheckSlot(*slot, name));
    if (slot->active_pid == 0) return slot;
    if (MonotonicNow() > deadline) {
      return WithHint(absl::UnavailableError(absl::StrFormat(
                          "slot \"%s\" is in use by source process %d", name, slot->active_pid)),
                      "Stop its consumer, or give this replication its own --slot.");
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(20), source.stop()));
  }
}

absl::StatusOr<Inspection> InspectTables(Servers& servers,
                                         const std::optional<std::string>& publication) {
  ASSIGN_OR_RETURN(const auto user_tables, catalog::ListUserTables(servers.source));
  std::vector<catalog::PublishedTable> published;
  if (publication) {
    ASSIGN_OR_RETURN(published, catalog::ListPublishedTables(servers.source, *publication));
  } else {
    for (const catalog::UserTable& table : user_tables) published.push_back({.name = table.name});
  }

  Inspection inspection;
  for (const catalog::PublishedTable& table : published) inspection.tables.push_back(table.name);
  const std::set<catalog::TableName> selected(inspection.tables.begin(), inspection.tables.end());
  for (const catalog::UserTable& table : user_tables) {
    if (!selected.contains(table.name)) {
      inspection.left_out.push_back(table.name);
    } else if (const absl::Status status = CheckIdentity(table, publication.has_value());
               !status.ok()) {
      inspection.obstacles.emplace_back(status.message());
    }
  }

  ASSIGN_OR_RETURN(const auto tables, Describe(servers.source, published, inspection.tables));
  ASSIGN_OR_RETURN(const auto plans,
                   apply::PlanTables(servers.source, servers.target, tables, /*binary=*/true));
  for (const auto& plan : plans) {
    if (IsInterruption(plan.status())) return plan.status();
    if (apply::IsNeedsText(plan.status())) {
      inspection.needs_text.emplace(plan.status().message());
    } else if (!plan.ok()) {
      inspection.obstacles.emplace_back(plan.status().message());
    }
  }
  return inspection;
}

}  // namespace pgbarge::replicator
