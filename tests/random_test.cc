// Random interleaved transactions on few keys, replicated in random instalments.
#include <array>

#include "absl/strings/str_format.h"
#include "lib/pg/error.h"
#include "tests/link.h"

namespace pgbarge::test {
namespace {

class RandomHistoryTest : public LinkTest {
 protected:
  uint64_t Below(uint64_t bound) { return random_() % bound; }

  std::string RandomStatement() {
    const uint64_t key = Below(40);
    const uint64_t other = Below(40);
    const std::array statements = {
        absl::StrFormat("INSERT INTO keyed VALUES (%d, %d, repeat('%d', 3000))", key, other, key),
        absl::StrFormat("UPDATE keyed SET tag = %d WHERE id = %d", other, key),
        absl::StrFormat("UPDATE keyed SET id = %d WHERE id = %d", other, key),
        absl::StrFormat("UPDATE keyed SET body = nullif(repeat('b', %d * 200), '') WHERE id = %d",
                        other, key),
        absl::StrFormat("DELETE FROM keyed WHERE id = %d", key),
        absl::StrFormat(
            "INSERT INTO bag SELECT nullif(%d, 0), g %% 2 FROM generate_series(0, %d) g", key % 5,
            other),
        absl::StrFormat(
            "UPDATE bag SET b = b + 1 WHERE ctid IN (SELECT ctid FROM bag WHERE a = %d LIMIT 3)",
            key % 5),
        absl::StrFormat(
            "DELETE FROM bag WHERE ctid IN (SELECT ctid FROM bag WHERE b = %d LIMIT 30)", key % 3),
        // Large enough to be streamed.
        absl::StrFormat("INSERT INTO log (pad) SELECT repeat('p', 500) FROM generate_series(1, %d)",
                        key * 60),
        std::string(Below(8) == 0 ? "TRUNCATE bag, log" : "DELETE FROM log WHERE id % 500 = 0"),
    };
    return statements[Below(statements.size())];
  }

  // Every statement runs in a savepoint, so that one that hits a lock or a constraint is undone.
  void Step(pg::Connection& session) {
    const uint64_t dice = Below(20);
    if (dice < 4) return Must(session.Run(dice == 0 ? "ROLLBACK AND CHAIN" : "COMMIT AND CHAIN"));
    const absl::Status status = session.Run("SAVEPOINT s;" + RandomStatement());
    ASSERT_THAT(pg::SqlState(status), ::testing::AnyOf("", "23505", "55P03")) << status;
    Must(session.Run(status.ok() && dice > 6 ? "RELEASE s" : "ROLLBACK TO s; RELEASE s"));
  }

 private:
  std::mt19937_64 random_ = SeededRandom();
};

TEST_F(RandomHistoryTest, TargetPassesThroughTheSourcesStates) {
  Attach(R"(CREATE TABLE keyed (id int PRIMARY KEY, tag int UNIQUE, body text);
            ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
            CREATE TABLE bag (a int, b int); ALTER TABLE bag REPLICA IDENTITY FULL;
            CREATE TABLE log (id serial PRIMARY KEY, pad text))");
  std::array sessions = {source.Connect(), source.Connect(), source.Connect()};
  for (pg::Connection& session : sessions) {
    Must(session.Run("SET lock_timeout = '1ms'"));
    Must(session.Run("BEGIN"));
  }

  // A reader must not wait for an open TRUNCATE, so such moments are passed over.
  source.Sql("SET lock_timeout = '5s'");
  std::vector<std::pair<Lsn, std::map<std::string, std::string>>> states;
  for (int step = 1; step <= 1500; ++step) {
    Step(sessions[Below(sessions.size())]);
    if (step % 100 == 0 &&
        source.Sql("SELECT 1 FROM pg_locks WHERE mode = 'AccessExclusiveLock'").empty()) {
      states.emplace_back(source.WalPosition(), source.Digest());
    }
  }
  for (pg::Connection& session : sessions) Must(session.Run("COMMIT"));

  for (const auto& [position, digest] : states) {
    CatchUp({"--endpos=" + position.ToString(),
             Below(2) == 0 ? "--memory-limit=1MB" : "--memory-limit=64MB"});
    ASSERT_EQ(target.Digest(), digest) << "at " << position;
  }
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test
