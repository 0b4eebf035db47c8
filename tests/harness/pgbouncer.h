// Runs PgBouncer in front of a test database.
#ifndef PGBARGE_TESTS_HARNESS_PGBOUNCER_H_
#define PGBARGE_TESTS_HARNESS_PGBOUNCER_H_

#include <memory>
#include <string>

#include "lib/sandbox/pgbouncer.h"
#include "tests/harness/database.h"

namespace pgbarge::test {

// A sandbox::PgBouncer that has several server connections open.
class PgBouncer {
 public:
  explicit PgBouncer(const Database& database);

  std::string Uri() const { return pooler_->Uri(); }
  const sandbox::PgBouncer* operator->() const { return pooler_.get(); }

 private:
  std::unique_ptr<sandbox::PgBouncer> pooler_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_PGBOUNCER_H_
