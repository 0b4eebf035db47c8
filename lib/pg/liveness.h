// Detects a dead connection while waiting for the server, and logs what a long wait is for.
#ifndef PGBARGE_LIB_PG_LIVENESS_H_
#define PGBARGE_LIB_PG_LIVENESS_H_

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lib/pg/dial.h"

namespace pgbarge::pg {

// Identifies a backend. The start time tells it from a later one with the same process ID.
struct SessionId {
  int pid = 0;
  std::string started;
};

// Tells a dead connection from a slow statement.
//
// TCP cannot, as a proxy or a firewall may keep answering for a peer that is gone; and a timeout
// would end a long statement each time that it is tried. So after a long silence, this asks the
// server over a second connection what the session is doing.
class Liveness {
 public:
  // Without a session to ask about, any silence of `options.network_timeout` is an error.
  explicit Liveness(ConnectOptions options) : options_(std::move(options)) {}

  const ConnectOptions& options() const { return options_; }
  const SessionId& session() const { return session_; }
  void set_session(SessionId session) { session_ = std::move(session); }

  // Call it whenever the socket sends or receives.
  void OnProgress();
  // Call it when a wait on `socket` has timed out after `waited`. Unavailable if the connection is
  // dead.
  absl::Status OnSilence(int socket, absl::Duration waited);

 private:
  static constexpr absl::Duration kFirstNotice = absl::Seconds(5);

  ConnectOptions options_;
  SessionId session_;
  absl::Duration silence_;  // Since progress, or since the server was last asked.
  absl::Duration waited_;   // Since progress.
  absl::Duration next_notice_ = kFirstNotice;
  int unsent_bytes_ = 0;
  bool may_be_stalled_ = false;
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_LIVENESS_H_
