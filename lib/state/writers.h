// Table pgbarge.writers: how far each additional writer has applied its share of the changes.
//
// Those writers commit a batch before the first one does, which moves the LSN in pgbarge.progress.
// So a row matters only while it is beyond that LSN, as it can be after a crash.
#ifndef PGBARGE_LIB_STATE_WRITERS_H_
#define PGBARGE_LIB_STATE_WRITERS_H_

#include <set>
#include <string>
#include <vector>

#include "lib/state/progress.h"

namespace pgbarge::state {

// The changes of a batch that go to one writer.
struct Share {
  size_t writer = 0;
  size_t writers = 1;
  // By the source's OID: the tables that it has all of, and those whose rows are divided by key.
  std::set<Oid> whole_tables;
  std::set<Oid> split_tables;
};

struct WriterProgress {
  Share share;
  Lsn position;  // The end of the batch.
  Commit last_commit;
};

// Returns the statement that stores a writer's progress, in the transaction that has its rows.
pg::Request SaveWriterProgressRequest(const std::string& slot, const WriterProgress& progress);

// Returns the progress of the writers that are beyond the slot's stored LSN, once no earlier
// process is about to commit any.
absl::StatusOr<std::vector<WriterProgress>> FindWritersAhead(pg::Connection& target,
                                                             const std::string& slot);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_WRITERS_H_
