#ifndef PGBARGE_LIB_REPLICATOR_RUN_PUBLICATION_MONITOR_H_
#define PGBARGE_LIB_REPLICATOR_RUN_PUBLICATION_MONITOR_H_

#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/replicator/preflight/findings.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Looks for the changes on the source that the stream does not show. Both functions return
// Outdated if a new session must judge what they found.
class PublicationMonitor {
 public:
  // `surveyed` has the source's tables from before the survey.
  PublicationMonitor(pg::Connection& source, const Preflight& preflight, std::set<Oid> surveyed,
                     WarningLog& warnings);

  // For what a resume would refuse.
  absl::Status Look();
  // For tables to take in.
  absl::Status LookForNewTables();

 private:
  pg::Connection& source_;
  WarningLog& warnings_;
  state::Replication replication_;
  std::optional<std::vector<source::PublishedObject>> last_members_;
  absl::Time retry_;
  std::set<Oid> judged_;
  std::set<Oid> awaiting_key_;
};

// Of the logged tables that hold rows.
absl::StatusOr<std::set<Oid>> ListTableOids(pg::Connection& source);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_PUBLICATION_MONITOR_H_
