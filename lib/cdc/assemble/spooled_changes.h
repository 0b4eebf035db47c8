// Writes and reads changes as spool records. A record has a count of tables, perhaps an LSN, their
// TableIds, and the unchanged pgoutput message.
#ifndef PGBARGE_LIB_CDC_ASSEMBLE_SPOOLED_CHANGES_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_SPOOLED_CHANGES_H_

#include <memory>

#include "absl/types/span.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/assemble/xid_set.h"
#include "lib/cdc/change.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {

// Appends one change to `log`. `message` is an Insert, Update, Delete or Truncate of `tables`, or a
// LogicalMessage. An `lsn` of 0/0 takes no room.
void AppendChange(absl::Span<const TableId> tables, absl::string_view message, Lsn lsn,
                  spool::Log& log);

class SpooledChanges : public Changes {
 public:
  // `rolled_back` is null unless the messages come from stream blocks. It then holds the
  // subtransactions whose changes are skipped.
  SpooledChanges(spool::Range records, std::shared_ptr<const TableRegistry> tables,
                 std::shared_ptr<const XidSet> rolled_back = nullptr)
      : records_(std::move(records)),
        tables_(std::move(tables)),
        rolled_back_(std::move(rolled_back)) {}

  absl::Status ForEach(Visitor visit) const override;
  uint64_t byte_size() const override { return records_.size(); }

 private:
  spool::Range records_;
  std::shared_ptr<const TableRegistry> tables_;
  std::shared_ptr<const XidSet> rolled_back_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_SPOOLED_CHANGES_H_
