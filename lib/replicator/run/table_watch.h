// Finds the DDL that no record has explained, by comparing the source's tables with what the target
// has stored of them.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_TABLE_WATCH_H_
#define PGBARGE_LIB_REPLICATOR_RUN_TABLE_WATCH_H_

#include <memory>
#include <set>

#include "lib/apply/plan/sync_filter.h"
#include "lib/replicator/run/table_sync.h"
#include "lib/source/publication_monitor.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// Whether DDL since the table's stored signature may have left the target with other rows.
bool MayHaveOtherRows(const state::TableRecord& known, const source::SurveyedTable& table,
                      bool is_captured);

// Judges each of the monitor's surveys once apply has passed it. A table whose rows may differ
// becomes stale. A new table is announced to capture or, without that, ends the session so that the
// next one adds it. A rename or a move that the target has not followed is an error. It belongs to
// the apply thread.
class TableWatch {
 public:
  struct Parts {
    const state::Replication& replication;
    pg::SharedConnection& source;
    pg::Connection& target;
    apply::SyncFilter& filter;
    source::PublicationMonitor& monitor;
    TableSync& sync;
    bool adds_tables = true;
  };

  // `new_tables` are to be announced.
  TableWatch(Parts parts, std::set<Oid> new_tables)
      : parts_(parts), unannounced_(std::move(new_tables)) {}

  // Call it when the target has committed all up to `position`, and has no transaction open.
  absl::Status Step(Lsn position);

  // Judges the latest survey again, as the stored signatures have changed.
  void JudgeAgain() { judged_ = nullptr; }

  // Whether Step() has a survey to judge at `position`, or a table to announce.
  bool IsDue(Lsn position);

  // Whether a table has yet to be announced, or its record to be applied.
  bool awaits_tables(Lsn position) const { return !unannounced_.empty() || position < announced_; }

  // Has Step() announce the new tables that it finds. Until then it only collects them.
  void AllowAnnouncements() { announces_ = true; }

 private:
  bool IsSuspect(Oid oid, const source::TableSurvey& survey) const;
  absl::Status Judge(const source::TableSurvey& survey);
  absl::Status Record(state::Tables& changed, const source::TableSurvey& now);
  absl::Status Announce();
  absl::Status CheckFilter(std::vector<source::UserTable> tables);

  Parts parts_;
  std::shared_ptr<const source::TableSurvey> waiting_;
  std::shared_ptr<const source::TableSurvey> judged_;
  std::set<Oid> unannounced_;
  bool announces_ = false;
  absl::Time next_announcement_ = absl::InfinitePast();
  Lsn announced_;
  std::map<Oid, int> refusals_;  // How often a table's filter has kept it out of the publication.
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_TABLE_WATCH_H_
