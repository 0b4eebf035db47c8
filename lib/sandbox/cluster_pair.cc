#include "lib/sandbox/cluster_pair.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/quote.h"

namespace pgbarge::sandbox {

absl::StatusOr<ClusterPair> StartClusterPair(
    const std::string& bin_directory, const std::string& shared_buffers,
    const std::stop_token& stop, const std::function<void(ClusterOptions&)>& adjust_target) {
  // No checkpoint or vacuum may fall into one runner's time, nor a pause before a subscription's
  // worker starts.
  ClusterOptions options = {.bin_directory = bin_directory,
                            .settings = {{"shared_buffers", shared_buffers},
                                         {"max_wal_size", "1TB"},
                                         {"max_slot_wal_keep_size", "1TB"},
                                         {"checkpoint_timeout", "1d"},
                                         {"autovacuum", "off"},
                                         {"wal_retrieve_retry_interval", "10ms"}}};
  ClusterPair servers;
  ClusterOptions target = options;
  if (adjust_target) adjust_target(target);
  ASSIGN_OR_RETURN(servers.target, Cluster::Create(target));
  options.settings["wal_level"] = "logical";
  ASSIGN_OR_RETURN(servers.source, Cluster::Create(options));

  ASSIGN_OR_RETURN(
      pg::Connection admin,
      pg::Connection::Open({.connection_string = servers.source->Uri(), .stop = stop}));
  ASSIGN_OR_RETURN(const pg::Result directory,
                   admin.Execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'"));
  servers.bin_directory = directory.front().Text(0);
  servers.version = admin.Setting("server_version");
  return servers;
}

absl::StatusOr<pg::Connection> CreateDatabase(const Cluster& cluster, const std::string& name,
                                              const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection admin,
                   pg::Connection::Open({.connection_string = cluster.Uri(), .stop = stop}));
  RETURN_IF_ERROR(admin.Run(
      absl::StrCat("DROP DATABASE IF EXISTS ", pg::QuoteIdentifier(name), " WITH (FORCE)")));
  RETURN_IF_ERROR(admin.Run("CREATE DATABASE " + pg::QuoteIdentifier(name)));
  return pg::Connection::Open({.connection_string = cluster.Uri(name), .stop = stop});
}

absl::StatusOr<absl::Duration> WaitForSubscription(pg::Connection& subscriber,
                                                   const std::string& table) {
  const absl::Time start_deadline = MonotonicNow() + absl::Seconds(30);
  int64_t known_pid = 0;
  for (int polls = 0;; ++polls) {
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(5), subscriber.stop()));
    ASSIGN_OR_RETURN(const pg::Result rows, subscriber.Execute("TABLE " + table));
    // The statistics views cost more, and reading them often would slow the worker down.
    if (rows.empty() && polls % 200 != 0) continue;
    // The worker that reads the slot is older than any of its parallel workers.
    ASSIGN_OR_RETURN(const pg::Result worker, subscriber.Execute(R"(
        SELECT pid, (extract(epoch FROM clock_timestamp() - backend_start) * 1e6)::bigint
        FROM pg_stat_subscription JOIN pg_stat_activity USING (pid)
        WHERE subname = current_database() ORDER BY backend_start LIMIT 1)"));
    const int64_t pid = worker.empty() ? 0 : worker.front().Int(0);
    if (known_pid == 0 ? pid == 0 && MonotonicNow() > start_deadline : pid != known_pid) {
      return Refusal("the subscription's worker does not start, or has failed",
                     "The target's log says why. Its server must be able to reach the source at "
                     "the same address as this program, and have a worker to spare.");
    }
    known_pid = pid;
    if (!rows.empty() && pid != 0) return absl::Microseconds(worker.front().Int(1));
  }
}

absl::Status CheckSameRows(pg::Connection& source, pg::Connection& target) {
  ASSIGN_OR_RETURN(const auto expected, DigestTables(source));
  return CheckRows(expected, target);
}

absl::Status CheckRows(const std::map<std::string, std::string>& expected, pg::Connection& target,
                       Hashing hashing) {
  ASSIGN_OR_RETURN(auto actual, DigestTables(target, hashing));
  for (const auto& [table, digest] : expected) {
    if (actual[table] == digest) continue;
    return absl::DataLossError(
        absl::StrFormat("table %s differs: the source has %s, and the target %s", table, digest,
                        actual[table].empty() ? "has no such table" : actual[table]));
  }
  return actual == expected ? absl::OkStatus()
                            : absl::DataLossError("the target has tables that the source lacks");
}

}  // namespace pgbarge::sandbox
