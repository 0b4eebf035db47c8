// The sessions over which the data that no publication carries is compared and sent.
#ifndef PGBARGE_LIB_REPLICATOR_UNPUBLISHED_SESSIONS_H_
#define PGBARGE_LIB_REPLICATOR_UNPUBLISHED_SESSIONS_H_

#include <optional>

#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

enum class Sending { kSend, kOnlyLook };

// Opened at first use, as most databases have no such data, and then kept: the last pass falls into
// the downtime.
class Sessions {
 public:
  Sessions(Servers& servers, const state::Replication& replication)
      : servers_(servers), replication_(replication) {}

  // Call it before source() and target(). Both exchange values as a copy does.
  absl::Status Open();

  pg::Connection& source() { return *source_; }
  pg::Connection& target() { return *target_; }
  Servers& servers() { return servers_; }
  const state::Replication& replication() const { return replication_; }

 private:
  Servers& servers_;
  const state::Replication& replication_;
  std::optional<pg::Connection> source_;
  std::optional<pg::Connection> target_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_UNPUBLISHED_SESSIONS_H_
