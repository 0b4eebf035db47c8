// Polls the source's catalog for the changes that pgoutput does not announce: an altered
// publication, a table that joins or leaves it, a new table that it lacks, and DDL on its tables.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATION_MONITOR_H_
#define PGBARGE_LIB_SOURCE_PUBLICATION_MONITOR_H_

#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "lib/base/mutex.h"
#include "lib/pg/shared_connection.h"
#include "lib/source/publication_setup.h"
#include "lib/source/resume_checks.h"
#include "lib/source/table_survey.h"

namespace pgbarge::source {

// "OID schema.name" of each logged table or leaf partition, so a renamed table counts as another.
// Each is in the text form of bytea, which is the same under any client_encoding.
using TableNames = std::set<std::string>;

absl::StatusOr<TableNames> ListTableNames(pg::Connection& source);

// What a poll has found, in rising order of severity.
enum class PublicationChange {
  kNone,
  kMemberAdded,
  kOptionsChanged,  // Its row in pg_publication was changed or dropped.
};

class PublicationMonitor {
 public:
  struct Options {
    KnownPublication publication;
    ReaderWording wording;
    // Decides whether pg_cron's tables can count as new, and which kind of survey is made.
    Reader reader = Reader::kReplication;
    // If set, TakeNewTables() reports, once each, the unpublished tables that match these patterns
    // and are not in `seen_tables`.
    std::optional<TablePatterns> selection;
    TableNames seen_tables;
    // These unpublished tables are reported as new once they have a replica identity.
    std::set<Oid> awaiting_key;
    // The slot is on a standby of this server, whose commits never wait for its reader.
    bool has_slot_on_standby = false;
    // If set, survey() follows the tables from this one on.
    std::shared_ptr<const TableSurvey> survey;
  };

  // Polls every few seconds on a thread of its own, in one round trip unless something has changed.
  PublicationMonitor(pg::SharedConnection& source, Options options);

  // Polls at once, on the caller's thread, and returns change().
  absl::StatusOr<PublicationChange> Poll();

  // Returns the most severe change that any poll has found. It is an error if a table has left the
  // publication, if synchronous_standby_names has come to match pgbarge, or if the source could not
  // be read. An error is permanent, and ends the polling. Does not wait for the source.
  absl::StatusOr<PublicationChange> change();

  // Returns the new tables that were found since the last call.
  std::vector<UserTable> TakeNewTables();

  // Returns the latest survey of the tables. It stays the same object until the catalog changes.
  std::shared_ptr<const TableSurvey> survey();

  // Returns the members as last accepted, for the monitor of a later session, which so finds a
  // refused change again. Waits for any call on the shared connection.
  std::vector<PublishedObject> members();

 private:
  absl::StatusOr<PublicationChange> Compare(pg::Connection& source);
  absl::Status FindNewTables(pg::Connection& source, const pg::Result& unpublished);

  pg::SharedConnection& source_;
  const bool is_standby_;
  // These two are used only inside source_.Call(), which admits one thread at a time.
  Options options_;
  std::optional<std::vector<PublishedObject>> last_members_;

  Mutex mutex_;
  absl::StatusOr<PublicationChange> change_ ABSL_GUARDED_BY(mutex_) = PublicationChange::kNone;
  std::vector<UserTable> new_tables_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const TableSurvey> survey_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATION_MONITOR_H_
