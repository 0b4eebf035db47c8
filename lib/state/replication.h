// Tables pgbarge.replications, members and identities: how each replication is configured, and what
// it has changed on the source. A replication is identified by its slot's name.
#ifndef PGBARGE_LIB_STATE_REPLICATION_H_
#define PGBARGE_LIB_STATE_REPLICATION_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/source/publication_setup.h"
#include "lib/source/publications.h"
#include "lib/source/system_identity.h"

namespace pgbarge::state {

// The value of --ddl.
enum class Ddl { kAuto, kRequire, kOff };
const char* DdlName(Ddl ddl);

// The target's record of a replication. It is committed before anything is made on the source, so
// that an interrupted set-up knows which objects there are its own.
struct Replication {
  bool is_set_up() const { return publication_oid != 0; }
  // Whether it is for the database as such, with its settings and large objects.
  bool is_of_database() const {
    return tables.empty() && !mapping.rules().filters.has_rows_or_columns();
  }
  // What its own publication is to have.
  source::TablePatterns selection() const {
    return {tables, excluded_tables, mapping.rules().filters};
  }
  bool is_captured() const { return capture_table != 0; }

  std::string slot;
  std::string source_system_id;
  Oid source_database_oid = 0;
  std::string publication;
  Oid publication_oid = 0;
  bool owns_publication = false;
  bool owns_slot = false;
  // Lists of patterns (catalog/patterns.h).
  std::string tables;
  std::string excluded_tables;
  mapping::TableMapping mapping;
  bool no_owner = false;
  bool no_acl = false;
  bool roles = false;
  std::string excluded_extensions;
  Ddl ddl = Ddl::kAuto;
  // If capture records schema changes for it: the OID of capture's table on the source, and the LSN
  // from which the stream includes that.
  Oid capture_table = 0;
  Lsn capture_lsn;
  bool is_copied = false;  // The initial copy is over. Later tables are copied beside apply.
  bool resyncs = false;    // It has had to give up its slot, and the rows are yet to be repaired.
  bool finished = false;   // A cutover has ended it. Nothing may be applied any more.

  // When and why the last process stopped, if it could record that. SaveReplication() clears both.
  std::optional<absl::Time> stopped_at;
  std::string stop_reason;

  // The source as it was when last checked.
  source::Timeline source_timeline;
  std::string source_started;
  std::string publication_xmin;  // Empty before format 5, and if the user has cleared it.
  std::vector<source::PublishedObject> members;  // What the publication lists, or once listed.
};

// Returns the record of `slot`, if there is one. Reads any format of the schema, and changes
// nothing.
absl::StatusOr<std::optional<Replication>> FindReplication(pg::Connection& target,
                                                           const std::string& slot);

// Returns the other replications from the same source database, as a map from slot to publication.
// Reads any format of the schema.
absl::StatusOr<std::map<std::string, std::string>> ListSiblings(pg::Connection& target,
                                                                const Replication& replication);

// Inserts or updates the record. This and the functions below need this release's format of the
// schema, and run in the caller's transaction.

absl::Status SaveReplication(pg::Connection& target, const Replication& replication);
// Adds the row `member` of pg_publication_rel to those that the publication is known to have had.
absl::Status AddMember(pg::Connection& target, const std::string& slot, Oid member, Oid table,
                       const catalog::TableName& name);
absl::Status RecordFinished(pg::Connection& target, const std::string& slot);

absl::Status RecordCopied(pg::Connection& target, const std::string& slot);

// Forgets all that depends on the slot and the publication, and keeps the settings. The next start
// is then a first one, with `resyncs`.
absl::Status BeginResync(pg::Connection& target, const std::string& slot);
absl::Status EndResync(pg::Connection& target, const std::string& slot);
// Stores why the process that runs is reconnecting, as `stop_reason` without `stopped_at`.
absl::Status RecordOutage(pg::Connection& target, const std::string& slot,
                          absl::string_view reason);

absl::Status RecordStop(pg::Connection& target, const std::string& slot, absl::string_view reason);
// Deletes all of a replication's records except its conflicts. The replica identities that it
// changed pass to the other replications of the same source.
absl::Status DeleteReplication(pg::Connection& target, const Replication& replication);

absl::Status SaveFormerIdentity(pg::Connection& target, const std::string& slot,
                                const source::FormerIdentity& identity);
absl::StatusOr<std::vector<source::FormerIdentity>> ListFormerIdentities(pg::Connection& target,
                                                                         const std::string& slot);
absl::Status DeleteFormerIdentity(pg::Connection& target, const std::string& slot, Oid table_oid);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_REPLICATION_H_
