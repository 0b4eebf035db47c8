// The interface through which apply hands over the records of the source's schema changes.
#ifndef PGBARGE_LIB_APPLY_SCHEMA_CHANGES_H_
#define PGBARGE_LIB_APPLY_SCHEMA_CHANGES_H_

#include "absl/status/status.h"
#include "lib/apply/stats.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Applies capture's records (lib/capture/record.h) within the Applier's open transaction. A target
// transaction has the records of at most one source transaction.
class SchemaChanges {
 public:
  virtual ~SchemaChanges() = default;

  // Takes one insert into capture's table. With `skips`, it changes nothing on the target but
  // pgbarge's own notes.
  virtual absl::Status Apply(const cdc::Change& insert, Lsn commit_lsn, bool skips) = 0;

  // Completes a record that still waits for its rows. Call it before any other change is written.
  virtual absl::Status FinishRecord() = 0;

  // After `error` in a transaction that had records: returns whether they will be applied in
  // another way, with which a replay may succeed.
  virtual bool TryAnotherWay(const absl::Status& error) = 0;

  // Call one of these when the target transaction has ended.
  virtual void Committed(Stats& stats) = 0;
  virtual void RolledBack() = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SCHEMA_CHANGES_H_
