// The loop around the sessions of Consume() and Replicate(). A session connects, checks the servers
// afresh and reads the slot until it fails, so that nothing uncertain outlives a failure.
#ifndef PGBARGE_LIB_CDC_RECONNECT_LOOP_H_
#define PGBARGE_LIB_CDC_RECONNECT_LOOP_H_

#include <optional>
#include <stop_token>
#include <variant>

#include "absl/status/status.h"
#include "lib/cdc/consumer.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

class ReconnectLoop {
 public:
  virtual ~ReconnectLoop() = default;

 protected:
  ReconnectLoop(bool binary, const std::variant<Never, Now, Lsn>& end)
      : binary_(binary), wanted_end_(end) {}

  // Calls RunSession() until it succeeds, or fails in a way that another session cannot fix. It
  // starts another after a lost connection (with a growing delay), a damaged spill file, and a
  // value that can only travel as text.
  absl::Status RunSessions(const std::stop_token& stop);

  virtual absl::Status RunSession() = 0;
  // The LSN from which the next session would read.
  virtual Lsn resume_lsn() const = 0;
  // Returns false if `failure` must reach the caller, whatever its cause.
  virtual bool MayRetry(const absl::Status& failure) const = 0;
  virtual bool NeedsText(const absl::Status& failure) const;
  virtual void OnReconnect(const absl::Status& /*failure*/) {}

  void SwitchToText(absl::string_view reason);

  // Sets `end_` from the options. For Now, the first call's LSN holds for all sessions. `now` comes
  // from source::CurrentWalLsn(), which also makes a quiet source flush its WAL up to a given end.
  void ResolveEnd(Lsn now);

  bool binary_;  // Whether to ask pgoutput for binary values.
  std::optional<Lsn> end_;

 private:
  std::variant<Never, Now, Lsn> wanted_end_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECONNECT_LOOP_H_
