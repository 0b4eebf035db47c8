#ifndef PGBARGE_LIB_REPLICATOR_WATCH_H_
#define PGBARGE_LIB_REPLICATOR_WATCH_H_

#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "lib/apply/applier.h"
#include "lib/cdc/sink.h"
#include "lib/replicator/findings.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// Passes all on to an Applier, and every few seconds looks for the changes on the source that the
// stream does not show, but that a resume would refuse.
class Watch : public cdc::Sink {
 public:
  Watch(apply::Applier& applier, pg::Connection& source, state::Replication replication,
        WarningLog& warnings);

  // Unavailable if a new session must judge what it found.
  absl::Status Look();

  absl::Status Write(const cdc::Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;
  bool AcceptsEarly() const override { return applier_.AcceptsEarly(); }
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

 private:
  apply::Applier& applier_;
  pg::Connection& source_;
  WarningLog& warnings_;
  state::Replication replication_;
  std::optional<std::vector<catalog::Member>> last_members_;
  absl::Time next_look_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_WATCH_H_
