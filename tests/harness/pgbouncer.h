// Runs PgBouncer in front of a test database.
#ifndef PGBARGE_TESTS_HARNESS_PGBOUNCER_H_
#define PGBARGE_TESTS_HARNESS_PGBOUNCER_H_

#include <sys/types.h>

#include <string>

#include "tests/harness/database.h"

namespace pgbarge::test {

// A real PgBouncer in transaction mode, on a socket in the cluster's directory. It hands out its
// server connections in turn, and accepts the start-up parameters that 1.23 and later do.
class PgBouncer {
 public:
  explicit PgBouncer(const Database& database);
  PgBouncer(const PgBouncer&) = delete;
  PgBouncer& operator=(const PgBouncer&) = delete;
  ~PgBouncer();

  std::string Uri() const { return "dbname=pooled user=postgres port=6432 host=" + directory_; }

 private:
  std::string directory_;
  pid_t pid_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_PGBOUNCER_H_
