#include "lib/replicator/run/publication_monitor.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/preflight/resume_checks.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"

namespace pgbarge::replicator {

absl::StatusOr<std::set<Oid>> ListTableOids(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result tables, source.Query(R"(
      SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384)",
                                                         {}));
  std::set<Oid> oids;
  for (const pg::Row row : tables.rows()) oids.insert(row.ObjectId(0));
  return oids;
}

PublicationMonitor::PublicationMonitor(pg::Connection& source, const Preflight& preflight,
                                       std::set<Oid> surveyed, WarningLog& warnings)
    : source_(source),
      warnings_(warnings),
      replication_(preflight.replication),
      retry_(preflight.has_postponed ? MonotonicNow() + absl::Seconds(10) : absl::InfiniteFuture()),
      judged_(std::move(surveyed)) {
  const std::set<Oid> replicated = source::OidsOf(preflight.tables);
  for (const source::UserTable& table : preflight.unpublished) {
    if (table.identity != source::UserTable::Identity::kUsable && !replicated.contains(table.oid)) {
      awaiting_key_.insert(table.oid);
    }
  }
  judged_.insert(replicated.begin(), replicated.end());
}

absl::Status PublicationMonitor::Look() {
  ASSIGN_OR_RETURN(const pg::Result publication,
                   Annotate(source_.Query("SELECT xmin FROM pg_publication WHERE oid = $1",
                                          {absl::StrCat(replication_.publication_oid)}),
                            "could not read from the source"));
  if (publication.empty()) return Outdated("the publication was dropped");
  if (publication.front().Text(0) != replication_.publication_xmin) {
    return Outdated("the publication was altered");
  }

  Findings findings;
  RETURN_IF_ERROR(CheckNotSynchronousStandby(source_, findings));
  ASSIGN_OR_RETURN(const auto members,
                   source::ListPublishedObjects(source_, replication_.publication_oid));
  const size_t known = replication_.members.size();
  if (members != last_members_) {
    ASSIGN_OR_RETURN(replication_.members,
                     CompareMembers(source_, replication_, members, findings));
    last_members_ = members;
  }
  warnings_.Log(findings);
  RETURN_IF_ERROR(findings.Verdict());
  // A new session stores a new member, so that no later run overlooks its replacement.
  return replication_.members.size() > known ? Outdated("the publication has grown")
                                             : absl::OkStatus();
}

absl::Status PublicationMonitor::LookForNewTables() {
  if (MonotonicNow() > retry_) return Outdated("new tables are waiting");
  // Another publication's new tables show in the stream, or as new members.
  if (!replication_.owns_publication) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::set<Oid> fresh, ListTableOids(source_));
  std::erase_if(fresh, [&](Oid oid) { return !judged_.insert(oid).second; });
  if (!fresh.empty()) {
    ASSIGN_OR_RETURN(fresh, Select(source_, replication_, std::move(fresh)));
  }
  std::vector<Oid> candidates(fresh.begin(), fresh.end());
  candidates.insert(candidates.end(), awaiting_key_.begin(), awaiting_key_.end());
  if (candidates.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto tables, source::ListUserTables(source_, candidates));
  for (const source::UserTable& table : tables) {
    if (fresh.contains(table.oid) || table.identity == source::UserTable::Identity::kUsable) {
      return Outdated("table " + table.name.ToString() + " is new on the source");
    }
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
