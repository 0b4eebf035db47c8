// The fixture of the tests of schema changes.
#ifndef PGBARGE_TESTS_DDL_FIXTURE_H_
#define PGBARGE_TESTS_DDL_FIXTURE_H_

#include <string>

#include "tests/harness/replication_fixture.h"

namespace pgbarge::test {

inline constexpr const char* kItems = R"(
    CREATE TABLE item (id int PRIMARY KEY, a int, b int);
    INSERT INTO item SELECT g, g, -g FROM generate_series(1, 100) g;)";

// Too large for its rows to travel with a record.
inline constexpr const char* kLargeTable = R"(
    CREATE TABLE large (id int PRIMARY KEY, n int, pad text);
    INSERT INTO large SELECT g, g, repeat(md5(g::text), 30) FROM generate_series(1, 9000) g;)";

class DdlTest : public ReplicationTest {
 protected:
  // Runs `sql` on the source, and copies the result to the target.
  void Copy(const std::string& sql, const Flags& flags = {});

  // Expects the same rows and the same schema on both ends.
  void ExpectAlike();

  // Waits until both ends have the same rows, and no table is pending or stale.
  void WaitUntilSynced(Program& program);

  // Creates a role on both ends, whose name no other test uses.
  std::string NewRole(const std::string& stem, const std::string& options = "");

  // Flags with which pgbarge owns the source's tables, but may not create event triggers.
  Flags WithoutCapture();

  // Runs the SQL that `output` asks for on the target.
  void FollowHint(const std::string& output);
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_DDL_FIXTURE_H_
