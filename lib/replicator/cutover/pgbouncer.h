// PgBouncer's admin console.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_PGBOUNCER_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_PGBOUNCER_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "lib/pg/connection.h"

namespace pgbarge::replicator {

// Where an entry of PgBouncer's section [databases] leads.
struct Destination {
  bool operator==(const Destination&) const = default;
  std::string ToString() const;

  std::string host;  // Empty, or a directory, for a Unix socket.
  std::string port;
  std::string database;
};

// By the entry's name.
using Destinations = std::map<std::string, Destination>;

// Whether `destination` is the database that `server` is connected to, judging by the addresses
// that this machine knows for that. It may look up a host's name.
bool LeadsTo(const Destination& destination, const pg::Connection& server);

class PgBouncer {
 public:
  static absl::StatusOr<PgBouncer> Connect(const std::string& admin, const std::stop_token& stop);

  struct Entries {
    Destinations destinations;
    std::set<std::string> paused;
    std::set<std::string> in_session_mode;
  };
  absl::StatusOr<Entries> List();

  // The path of its file, as it was started with.
  absl::StatusOr<std::string> ConfigurationFile();

  // Returns once the entry's transactions have ended. New ones wait until Resume(), also after this
  // connection is gone.
  absl::Status Pause(const std::string& entry);
  // Does nothing to an entry that is not paused. Like Pause(), it fails for any but an
  // administrator.
  absl::Status Resume(const std::string& entry);
  absl::Status Reload();

  void set_stop(std::stop_token stop) { console_.set_stop(std::move(stop)); }

 private:
  explicit PgBouncer(pg::Connection console) : console_(std::move(console)) {}

  absl::StatusOr<pg::Result> Ask(const std::string& command);

  pg::Connection console_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_PGBOUNCER_H_
