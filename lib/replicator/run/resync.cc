#include "lib/replicator/run/resync.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {

absl::Status FinishResync(const Options& options, Servers& servers,
                          state::Replication& replication) {
  if (!replication.resyncs) return absl::OkStatus();
  pg::Connection& target = *servers.target;
  ASSIGN_OR_RETURN(state::Tables tables, state::ListTables(target, replication.slot));
  std::erase_if(tables, [](const auto& entry) {
    return entry.second.pending || entry.second.snapshot != Lsn();
  });
  LOG(INFO) << "comparing " << tables.size()
            << " table(s) with the source, and writing the rows that differ";
  ASSIGN_OR_RETURN(const Verdict verdict,
                   CompareTables(options, {.repair = true}, servers, replication,
                                 CollectSet(tables, &state::Tables::value_type::first), nullptr));
  for (const TableVerdict& table : verdict.tables) {
    LOG_IF(INFO, table.is_repaired)
        << absl::StrFormat("repaired table %s: %d missing, %d extra, %d changed", table.name,
                           table.missing, table.extra, table.changed);
    if (table.problem.empty()) continue;
    state::TableRecord record = tables.at(table.oid);
    ASSIGN_OR_RETURN(auto published,
                     source::ListPublishedTables(*servers.source, replication.publication));
    std::erase_if(published,
                  [&](const source::PublishedTable& other) { return other.oid != table.oid; });
    absl::Status may_copy = CheckMayCopyAgain(servers, replication, published);
    if (IsInterruption(may_copy)) return may_copy;
    if (!may_copy.ok())
      return Refusal(absl::StrFormat("could not resync table %s: %s", table.name, table.problem),
                     "Then run replicate, which finishes the resync.");
    LOG(WARNING) << "table " << table.name << " is copied again: " << table.problem;
    record.pending = record.replaces = true;
    RETURN_IF_ERROR(state::SaveTables(target, replication.slot, {{table.oid, record}}));
  }
  replication.resyncs = false;
  return state::EndResync(target, replication.slot);
}

}  // namespace pgbarge::replicator
