// Throwaway databases for tests. Every function here fails the running test on an error.
#ifndef PGBARGE_TESTS_HARNESS_DATABASE_H_
#define PGBARGE_TESTS_HARNESS_DATABASE_H_

#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "lib/pg/connection.h"
#include "lib/sandbox/cluster.h"
#include "proto_decode/lsn.h"
#include "tests/harness/clusters.h"

namespace pgbarge::test {

// Polls until `condition` holds, for up to three minutes.
void WaitUntil(const std::string& what, absl::FunctionRef<bool()> condition);

// A new database, dropped with this object, along with its slots.
class Database {
 public:
  explicit Database(sandbox::Cluster& cluster, const std::string& options = "");
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  const std::string& name() const { return name_; }
  const sandbox::Cluster& cluster() const { return cluster_; }
  std::string Uri() const { return cluster_.Uri(name_); }
  // Another session, such as one that keeps a transaction open.
  pg::Connection Connect() const;

  // Runs statements one by one, as psql does. Returns the last one's rows, a line each, with |
  // between columns.
  std::string Sql(const std::string& script);
  // Sets a default for later sessions in this database, such as "work_mem = '1MB'".
  void SetDefault(const std::string& setting);
  // Waits for `query` to return a row.
  void WaitForRow(const std::string& query);
  Lsn WalPosition();
  std::map<std::string, std::string> Digest();

  // Stops the cluster, runs `script` as RunBeside() does, and starts the cluster again. Other
  // Database objects in it lose their session.
  void Restart(sandbox::Cluster::StopMode mode, const std::string& script = "");

 private:
  sandbox::Cluster& cluster_;
  std::string name_;
  std::optional<pg::Connection> session_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_DATABASE_H_
