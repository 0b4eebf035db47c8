// Readers that fetch pages ahead of the writer, on a target whose disk is slow.
#include "absl/strings/str_format.h"
#include "tests/harness/replication_fixture.h"
#include "tests/support/slow_disk.h"

namespace pgbarge::test::read_ahead_test {
namespace {

using ::testing::Not;

// Only readers run such a statement outside a transaction.
constexpr const char* kReaders = R"(
    FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
      AND query LIKE '%clock_timestamp() AS time0%' AND backend_xid IS NULL AND state = 'idle')";

class ReadAheadTest : public ::testing::Test, public Replication {
 protected:
  ReadAheadTest() : Replication(SourceCluster(), SmallTargetCluster()) {
    Attach(R"(
        CREATE TABLE t (id uuid PRIMARY KEY, tag text UNIQUE, buyer int, n int, pad char(200));
        INSERT INTO t SELECT md5(g::text)::uuid, md5('t' || g), g % 5000, 0, ''
        FROM generate_series(1, 60000) g;
        CREATE INDEX ON t (buyer, tag))");
  }

  // Updates, deletes, inserts and gives new keys to about `rows` scattered rows each.
  void Change(int rows = 300) {
    ++round_;
    source.Sql(absl::StrFormat(R"(BEGIN;
        UPDATE t SET n = n + 1 WHERE abs(hashtext(id || 'u%2$d') %% (60000 / %1$d)) = 0;
        DELETE FROM t WHERE abs(hashtext(id || 'd%2$d') %% (60000 / %1$d)) = 0;
        UPDATE t SET id = md5(id::text)::uuid WHERE abs(hashtext(id || 'k%2$d') %% (60000 / %1$d)) = 0;
        INSERT INTO t SELECT md5(g || 'i%2$d')::uuid, md5(g || 'j%2$d'), g, 0, '' FROM generate_series(1, %1$d) g;
        COMMIT)",
                               rows, round_));
  }

  std::string CatchUpOnSlowDisk(const Flags& flags = {}) {
    const support::SlowDisk slow(target.cluster());
    return CatchUp(flags);
  }

  // Keeps changing rows until there is a reader.
  void WaitForReaders(Program& program) {
    WaitUntil("readers", [&] {
      Change(100);
      WaitUntilApplied(program);
      return !target.Sql(absl::StrCat("SELECT pid ", kReaders)).empty();
    });
  }

  // Returns the flag that connects as a new role with that limit.
  Flags AsRole(int connection_limit) {
    const std::string role = "mover_" + target.name();
    target.Sql(absl::StrFormat(R"(
        CREATE ROLE %1$s LOGIN SUPERUSER PASSWORD 'secret' CONNECTION LIMIT %2$d)",
                               role, connection_limit));
    return {absl::StrFormat("--target=%s&user=%s&password=secret",
                            target.Uri() + "?sslmode=disable", role)};
  }

 private:
  int round_ = 0;
};

TEST_F(ReadAheadTest, ReadersVisitEveryIndex) {
  Change();
  EXPECT_THAT(CatchUpOnSlowDisk(), Names("read ahead"));
  // The writer itself searches only the key's index.
  target.WaitForRow(
      "SELECT FROM pg_stat_user_indexes WHERE relname = 't' HAVING min(idx_scan) >= 600");
  ExpectEqual();
}

TEST_F(ReadAheadTest, NoReaderStartsOnAFastDiskOrAgainstTheFlag) {
  Change();
  EXPECT_THAT(CatchUp(), Not(Names("read ahead")));
  Change(50);
  EXPECT_THAT(CatchUpOnSlowDisk({"--readers=0"}), Not(Names("read ahead")));
  ExpectEqual();
}

TEST_F(ReadAheadTest, ReadersLeaveMostConnectionsFree) {
  Change(100);
  EXPECT_THAT(CatchUpOnSlowDisk(AsRole(/*connection_limit=*/10)),
              Names(" 2 connection(s) read ahead"));
  ExpectEqual();
}

TEST_F(ReadAheadTest, IdleReadersHoldNoLockAndGoAway) {
  const support::SlowDisk slow(target.cluster());
  const auto program = Follow();
  WaitForReaders(*program);
  target.Sql("BEGIN; LOCK t NOWAIT; COMMIT");
  target.WaitForRow(absl::StrCat("SELECT WHERE NOT EXISTS (SELECT ", kReaders, ")"));
}

TEST_F(ReadAheadTest, LosingReadersCostsOnlySpeed) {
  std::unique_ptr<Program> program;
  {
    const support::SlowDisk slow(target.cluster());
    program = Follow();
    WaitForReaders(*program);
    target.Sql(absl::StrCat("SELECT pg_terminate_backend(pid, 10000) ", kReaders));
    WaitForReaders(*program);
  }
  ExpectEqual();
  EXPECT_THAT(program->Output(), Not(Names("reconnecting")));
}

TEST_F(ReadAheadTest, ReadersGiveWayToTheWritersOwnLock) {
  source.Sql(R"(BEGIN; ALTER TABLE t ADD extra int;
                UPDATE t SET n = 1 WHERE buyer < 10; COMMIT)");
  EXPECT_THAT(CatchUpOnSlowDisk(), Names("not reading ahead", "lock timeout"));
  ExpectEqual();
}

TEST_F(ReadAheadTest, NoReaderRunsAnOwnersCode) {
  GiveTargetTablesToAnOwner();
  Change(30);
  EXPECT_THAT(CatchUpOnSlowDisk(), Not(Names("read ahead")));
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::read_ahead_test
