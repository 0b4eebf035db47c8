// Finds the tables whose rows a consumer's changes do not give: new ones, and those that DDL has
// changed. It publishes those that are selected, and marks them all for a table sync.
#ifndef PGBARGE_LIB_CDC_CONSUME_TABLE_WATCH_H_
#define PGBARGE_LIB_CDC_CONSUME_TABLE_WATCH_H_

#include <map>
#include <memory>
#include <set>

#include "lib/capture/record.h"
#include "lib/cdc/consume/start.h"
#include "lib/source/publication_monitor.h"

namespace pgbarge::cdc {

// One session's watch. It is used on the sink's thread, and stores the plan's state as that
// changes.
class TableWatch {
 public:
  TableWatch(pg::SharedConnection& source, const ConsumeOptions& options, ConsumerPlan& plan,
             std::shared_ptr<const source::TableSurvey> survey);

  // Checks the publication now, and returns once the selected tables are in it.
  absl::Status Start();
  // Takes note of a record of capture, from transaction `xid`.
  void Note(const capture::Record& record, uint32_t xid);
  // Does what is due, now that the sink has made all up to `durable` durable.
  absl::Status Step(Lsn durable);
  // As Step(), once the last change is read: it waits for no later one.
  absl::Status Finish(Lsn durable);
  // Records that `tables` need no table sync any more.
  absl::Status Synced(const std::vector<Oid>& tables, Lsn durable);

  // A table sync waits for the backlog, as its snapshot would hold back vacuum meanwhile.
  bool wants_sync() const { return judged_ != nullptr && !state_.pending.empty(); }

 private:
  absl::Status CheckPublication(const absl::StatusOr<source::PublicationChange>& change) const;
  absl::Status PublishNewTables();
  absl::Status PublishWithoutCapture(pg::Connection& source);
  absl::Status Judge(const source::TableSurvey& survey);
  void ForgetDeparted(const std::map<Oid, source::SurveyedTable>& before,
                      const source::TableSurvey& survey);
  absl::Status AddTables(const std::set<Oid>& added, const source::TableSurvey& survey);
  absl::Status CheckFormerNames(const source::TableSurvey& survey);
  void ForgetName(const catalog::TableName& name, Oid table);
  bool TakeFormerName(const catalog::TableName& name);
  void Mark(const source::SurveyedTable& table, Sync sync);
  absl::Status Save(Lsn durable);

  pg::SharedConnection& source_;
  const ConsumeOptions& options_;
  ConsumerPlan& plan_;
  ConsumerState& state_;
  source::PublicationMonitor monitor_;
  // A survey is judged once the records of capture that it shows are durable.
  std::shared_ptr<const source::TableSurvey> waiting_;
  std::shared_ptr<const source::TableSurvey> judged_;
  std::map<Oid, uint32_t>
      noted_;  // The tables that are known from a record, which may be after a survey.
  std::set<Oid> unpublished_;
  absl::Time next_step_ = absl::InfinitePast();
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_TABLE_WATCH_H_
