// Carries the source's schema changes to the target, in their place among the rows.
#ifndef PGBARGE_LIB_DDL_CARRIER_H_
#define PGBARGE_LIB_DDL_CARRIER_H_

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "lib/apply/schema_changes.h"
#include "lib/capture/record.h"
#include "lib/ddl/known_tables.h"
#include "lib/ddl/merge.h"
#include "lib/ddl/target_schema.h"
#include "lib/pg/shared_connection.h"

namespace pgbarge::ddl {

struct CarrierOptions {
  std::string slot;
  Policy policy;
  bool has_all_actions = true;  // Whether the publication has every kind of change.

  // Called before a record changes the given source tables or, if the set is absent, a type or
  // schema that any table may use. Returns whether another session of pgbarge may hold locks on the
  // target for long.
  std::function<bool(const std::optional<std::set<Oid>>&)> before_change;
};

// Applies capture's records. It adds tables to `filter`, removes them, and marks them pending or
// stale, as it does in table pgbarge.tables.
class Carrier : public apply::SchemaChanges {
 public:
  Carrier(pg::SharedConnection& source, pg::Connection& target, apply::SyncFilter& filter,
          CarrierOptions options);
  ~Carrier() override;

  absl::Status Apply(const cdc::Change& insert, Lsn commit_lsn, bool skips) override;
  absl::Status FinishRecord() override { return Finish({}); }
  bool TryAnotherWay(const absl::Status& error) override;
  void Committed(apply::Stats& stats) override;
  void RolledBack() override;

 private:
  struct OpenRecord;

  // How the records of one source transaction are applied, after earlier attempts have failed.
  struct Attempt {
    Lsn commit_lsn;
    bool keeps_search_path = false;
    bool empties_doubtful = false;
    bool has_doubtful_rows = false;
  };

  absl::Status Begin(capture::Record record, bool skips);
  absl::Status BeginChanges(OpenRecord& open, bool skips);
  absl::Status Finish(const std::set<Oid>& complete);
  absl::Status CheckTargetSignatures(const capture::Record& record);
  void FollowSignatures(const capture::Record& record);
  absl::Status Explain(const absl::Status& status) const;

  pg::SharedConnection& source_;
  TargetSchema schema_;
  KnownTables known_;
  CarrierOptions options_;
  Attempt attempt_;
  std::unique_ptr<OpenRecord> open_;
  std::string tag_;
  bool has_owed_steps_ = false;     // The initial copy's foreign keys have become owed objects.
  std::vector<std::string> lines_;  // One for each record of this transaction, for the log.
};

// Whether the error is that of a schema change, which `pgbarge skip --ddl-only` would get past.
bool IsSchemaChangeError(const absl::Status& status);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_CARRIER_H_
