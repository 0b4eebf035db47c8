#include "lib/replicator/unpublished/stages.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/replicator/unpublished/large_objects.h"
#include "lib/replicator/unpublished/materialized_views.h"
#include "lib/replicator/unpublished/whole_tables.h"

namespace pgbarge::replicator {
namespace {

absl::Status NoteDowntime(pg::Connection& source, const state::Replication& replication,
                          const std::vector<WholeTable>& tables, Findings& findings) {
  // The statistics give a view's size without a lock on it.
  ASSIGN_OR_RETURN(const pg::Result sizes, source.Query(R"(
      SELECT (SELECT count(*) FROM pg_largeobject_metadata), pg_table_size('pg_largeobject'),
             count(*), sum(relpages) * current_setting('block_size')::int
      FROM pg_class WHERE relkind = 'm' AND relispopulated)",
                                                        {}));
  const pg::Row row = sizes.front();
  std::vector<std::string> work;
  if (replication.is_of_database() && row.Int(0) > 0) {
    work.push_back(absl::StrFormat(
        "read %d large object(s) (%s) and send those that have changed since the copy", row.Int(0),
        FormatByteSize(row.Int(1))));
  }
  uint64_t count = 0;
  uint64_t bytes = 0;
  for (const WholeTable& table : tables) {
    if (!table.is_unlogged || !table.obstacle.empty()) continue;
    ++count;
    bytes += table.bytes;
  }
  if (count > 0)
    work.push_back(absl::StrFormat("copy %d unlogged table(s) (%s)", count, FormatByteSize(bytes)));
  if (row.Int(2) > 0) {
    work.push_back(absl::StrFormat(
        "refresh %d materialized view(s) (about %s), except with --pgbouncer or --refresh=false",
        row.Int(2), FormatByteSize(row.Int(3))));
  }
  if (!work.empty())
    findings.Note("downtime", "cutover",
                  "while writes are stopped, cutover has to " + absl::StrJoin(work, "; "));
  return absl::OkStatus();
}

absl::Status WarnUnlessInterrupted(const absl::Status& status) {
  if (IsInterruption(status)) return status;
  LOG_IF(WARNING, !status.ok()) << status.message() << "\nHINT: The cutover tries that again.";
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckUnpublished(Servers& servers, const Preflight& preflight, Findings& findings) {
  const state::Replication& replication = preflight.plan.replication;
  ASSIGN_OR_RETURN(const std::vector<WholeTable> tables,
                   ListWholeTables(*servers.source, replication));
  std::vector<WholeTable> of_extensions;
  for (const WholeTable& table : tables) {
    if (!table.obstacle.empty()) {
      findings.Add(table.NotSent(table.obstacle, table.fix));
    } else if (!table.is_unlogged && !preflight.facts.is_set_up()) {
      of_extensions.push_back(table);
    }
  }
  if (!of_extensions.empty()) {
    ASSIGN_OR_RETURN(
        const auto present,
        catalog::DescribeTables(*servers.target, Collect(of_extensions, &WholeTable::name)));
    std::erase_if(of_extensions,
                  [&](const WholeTable& table) { return !present.contains(table.name); });
    Sessions sessions(servers, replication);
    Findings problems;
    RETURN_IF_ERROR(
        SendWholeTables(sessions, of_extensions, Sending::kOnlyLook, problems).status());
    for (Finding problem : problems.Sorted()) {
      if (!preflight.plan.to_copy.empty()) problem.severity = Severity::kBlocker;
      problem.fix += " Or leave it out with --exclude-tables.";
      findings.Add(problem);
    }
  }
  RETURN_IF_ERROR(CheckLargeObjects(servers, replication, findings));
  return NoteDowntime(*servers.source, replication, tables, findings);
}

absl::Status FillExtensionTables(Servers& servers, const state::Replication& replication) {
  ASSIGN_OR_RETURN(std::vector<WholeTable> tables, ListWholeTables(*servers.source, replication));
  std::erase_if(tables, [](const WholeTable& table) { return table.is_unlogged; });
  Sessions sessions(servers, replication);
  Findings findings;
  RETURN_IF_ERROR(SendWholeTables(sessions, tables, Sending::kSend, findings).status());
  WarningLog().Log(findings);
  return absl::OkStatus();
}

absl::Status FillAfterCopy(Servers& servers, const state::Replication& replication) {
  {
    Sessions sessions(servers, replication);
    Findings findings;
    RETURN_IF_ERROR(
        WarnUnlessInterrupted(SendLargeObjects(sessions, Sending::kSend, findings).status()));
    WarningLog().Log(findings);
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> views,
                   ListViewsToRefresh(servers, replication.mapping, Views::kUnpopulated));
  return WarnUnlessInterrupted(RefreshViews(servers, views));
}

}  // namespace pgbarge::replicator
