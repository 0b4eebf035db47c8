#include "lib/sandbox/cluster_pair.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::sandbox {

absl::StatusOr<ClusterPair> StartClusterPair(const std::string& bin_directory,
                                             const std::string& shared_buffers,
                                             const std::stop_token& stop) {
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
  ASSIGN_OR_RETURN(servers.target, Cluster::Create(options));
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
