// A long run of inserts passes the buffer by. At --memory-limit=1MB, 8 kB are a long run.
#include "absl/strings/str_format.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"
#include "tests/support/delay_proxy.h"

namespace pgbarge::test::insert_run_test {
namespace {

constexpr const char* kTight = "--memory-limit=1MB";

std::string Insert(int first, int last) {
  return absl::StrFormat("INSERT INTO t (id) SELECT generate_series(%d, %d);", first, last);
}

class InsertRunTest : public ReplicationTest {
 protected:
  InsertRunTest() {
    Attach("CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE log (n int8 PRIMARY KEY)");
  }

  // That wrote the rows of t.
  int CountStatements() {
    return std::stoi(target.Sql("SELECT count(DISTINCT xmin::text || ' ' || cmin::text) FROM t"));
  }
};

TEST_F(InsertRunTest, TakesAFewStatementsHoweverManyBuffersItWouldFill) {
  source.Sql(Insert(1, 30'000));
  CatchUp({kTight});
  ExpectEqual();
  EXPECT_LE(CountStatements(), 3);
}

TEST_F(InsertRunTest, KeepsItsPlaceAmongOtherChanges) {
  source.Sql("BEGIN;" + Insert(1, 3000) + "UPDATE t SET note = 'a' WHERE id > 2990;" +
             Insert(3001, 6000) + "DELETE FROM t WHERE id > 5000;" + Insert(5001, 8000) +
             "TRUNCATE t;" + Insert(1, 3000) + "UPDATE t SET id = -id WHERE id = 3000; COMMIT");
  CatchUp({kTight});
  ExpectEqual();
}

TEST_F(InsertRunTest, CarriesEveryKindOfValue) {
  source.Sql(
      R"(INSERT INTO t SELECT g - 1500, (ARRAY[NULL, '', E'\\N\t\r\n\\', repeat('é', 40000)])[
                    CASE WHEN g % 500 = 0 THEN 4 ELSE g % 3 + 1 END] FROM generate_series(1, 3000) g)");
  target.Sql("ALTER TABLE t ALTER id TYPE bigint");
  CatchUp({kTight});
  ExpectEqual();
}

TEST_F(InsertRunTest, StopsBeforeTheTransactionOfAConflictInIt) {
  target.Sql("INSERT INTO t VALUES (5500, 'ours')");
  source.Sql(Insert(1, 5000) + Insert(5001, 6000) + Insert(6001, 7000));
  EXPECT_THAT(CatchUp({kTight}, 3), Names("insert_exists", "(id)=(5500)"));
  EXPECT_EQ(target.Sql("SELECT count(*), max(id) FROM t WHERE note IS NULL"), "5000|5000");

  EXPECT_THAT(CatchUp({kTight, "--on-conflict=overwrite"}), Names("with 1 conflicts"));
  EXPECT_EQ(target.Digest(), source.Digest());
}

TEST_F(InsertRunTest, SurvivesAConflictInTheBufferAfterIt) {
  target.Sql("INSERT INTO log VALUES (1)");
  source.Sql("BEGIN;" + Insert(1, 5000) + "INSERT INTO log VALUES (1); COMMIT");
  EXPECT_THAT(CatchUp({kTight, "--on-conflict=skip"}), Names("with 1 conflicts"));
  EXPECT_EQ(target.Digest(), source.Digest());
}

TEST_F(InsertRunTest, IsNotSeenByTheDeferredTriggerOfAnEarlierTransaction) {
  target.Sql(R"(
      CREATE TABLE seen (n int8);
      CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN INSERT INTO seen SELECT count(*) FROM t; RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER look AFTER INSERT ON log INITIALLY DEFERRED
          FOR EACH ROW EXECUTE FUNCTION look();
      ALTER TABLE log ENABLE REPLICA TRIGGER look)");
  source.Sql("BEGIN; INSERT INTO log VALUES (1);" + Insert(1, 3000) + "COMMIT;" +
             Insert(3001, 6000));
  CatchUp({kTight});
  EXPECT_EQ(target.Sql("TABLE seen"), "3000");
}

TEST_F(InsertRunTest, FollowsATableThatIsAlteredBetweenTwo) {
  const auto program = Follow({kTight});
  source.Sql(Insert(1, 3000));
  WaitUntilApplied(*program);
  target.Sql("ALTER TABLE t ALTER id TYPE float4");  // As wide as before.
  source.Sql(Insert(3001, 6000));
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(InsertRunTest, IsCutUpWhereTheTargetWouldHoldTooManyWideRows) {
  source.Sql("INSERT INTO t SELECT g, repeat('x', 1000000) FROM generate_series(1, 100) g");
  CatchUp();
  ExpectEqual();
  EXPECT_EQ(
      target.Sql("SELECT max(count) < 40 FROM (SELECT count(*) FROM t GROUP BY cmin::text) c"),
      "t");
}

TEST_F(InsertRunTest, NoticesAnAlteredTableLongBeforeTheEndOfAHugeTransaction) {
  target.Sql("ALTER TABLE t ADD attempt serial");  // A sequence is not rolled back.
  const auto program = Follow();
  source.Sql(Insert(0, 0));
  WaitUntilApplied(*program);
  target.Sql("CREATE INDEX ON t (attempt)");
  source.Sql("INSERT INTO t SELECT g, repeat('x', 1000000) FROM generate_series(1, 200) g");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT count(*), max(attempt) BETWEEN 202 AND 300 FROM t"), "201|t");
}

TEST_F(InsertRunTest, RowByRowWritesEachChangeByItself) {
  source.Sql(Insert(1, 3000));
  CatchUp({kTight, "--row-by-row"});
  EXPECT_EQ(CountStatements(), 3000);
  source.Sql("UPDATE t SET note = 'a'; DELETE FROM t WHERE id > 100; " + Insert(101, 200));
  CatchUp({"--row-by-row"});
  ExpectEqual();
}

using FarTargetTest = ReplicationTest;

TEST_F(FarTargetTest, TakesNoRoundTripForEachTable) {
  constexpr int kTables = 200;
  std::string create;
  std::string fill = "BEGIN;";
  for (int i = 0; i < kTables; ++i) {
    absl::StrAppendFormat(&create, "CREATE TABLE t%d (id int PRIMARY KEY);", i);
    absl::StrAppendFormat(&fill, "INSERT INTO t%d SELECT generate_series(1, 50);", i);
  }
  Attach(create);
  source.Sql(fill + "COMMIT");

  const Proxy counter(target);
  const pg::Connection route = Must(pg::Connection::Open({.connection_string = counter.Uri()}));
  const auto delay = Must(support::DelayProxy::Start(route.socket(), absl::Milliseconds(10)));
  CatchUp({absl::StrFormat("--target=%s&port=%d", counter.Uri(), delay->port())});
  ExpectEqual();
  EXPECT_LT(counter.round_trips(), kTables / 2);
}

}  // namespace
}  // namespace pgbarge::test::insert_run_test
