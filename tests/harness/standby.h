// A physical standby of a test database.
#ifndef PGBARGE_TESTS_HARNESS_STANDBY_H_
#define PGBARGE_TESTS_HARNESS_STANDBY_H_

#include <memory>
#include <string>

#include "tests/harness/clusters.h"
#include "tests/harness/database.h"

namespace pgbarge::test {

// Streams through a slot named "standby", with hot_standby_feedback.
class Standby {
 public:
  // Restarts the primary. `settings` are lines for the standby's postgresql.conf.
  explicit Standby(Database& primary, const std::string& settings = "");

  // Of the database that it follows.
  const std::string& Uri() const { return uri_; }
  // Runs one statement, and returns the first value of its result, or "".
  std::string Sql(const std::string& statement) const;
  sandbox::Cluster& cluster() const { return *cluster_; }

 private:
  std::unique_ptr<sandbox::Cluster> cluster_;
  std::string uri_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_STANDBY_H_
