// Finding the target's rows: the right ones, and without reading a table once for each change.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::matching_test {
namespace {

class MatchingTest : public ReplicationTest {
 protected:
  int OlderVersion() {
    return std::min(source.Connect().server_version(), target.Connect().server_version());
  }

  // The statistics of a session come together, so `writes` to table `t` show that all are in.
  void ExpectFewReads(int writes) {
    constexpr int kMaxReadsPerWrite = 20;
    target.WaitForRow(absl::StrFormat(
        "SELECT FROM pg_stat_user_tables WHERE relname = 't' AND n_tup_upd + n_tup_del >= %d",
        writes));
    EXPECT_LT(std::stoi(target.Sql(R"(
        SELECT seq_tup_read + (SELECT coalesce(sum(idx_tup_read), 0) FROM pg_stat_user_indexes
                               WHERE relname = 't')
        FROM pg_stat_user_tables WHERE relname = 't')")),
              kMaxReadsPerWrite * writes);
  }
};

TEST_F(MatchingTest, NullsInAnIndexAreNotReadForEachKeylessRow) {
  Attach(R"(CREATE TABLE t AS SELECT g AS n, CASE WHEN g % 2 = 0 THEN g END AS tag
                FROM generate_series(1, 4000) g;
            CREATE INDEX ON t (tag); ALTER TABLE t REPLICA IDENTITY FULL)");
  source.Sql("DELETE FROM t WHERE n > 10");
  CatchUp();
  ExpectFewReads(3990);
  ExpectEqual();
}

TEST_F(MatchingTest, ScatteredMissingRowsDoNotMultiplyTheScansOfAKeylessTable) {
  Attach(
      "CREATE TABLE t AS SELECT generate_series(1, 8000) n; ALTER TABLE t REPLICA IDENTITY FULL");
  target.Sql("DELETE FROM t WHERE n % 40 = 0");
  source.Sql("DELETE FROM t");
  CatchUp();
  ExpectFewReads(8000);
  EXPECT_EQ(target.Sql("SELECT count(*), (SELECT count(*) FROM pgbarge.conflicts) FROM t"),
            "0|200");
}

TEST_F(MatchingTest, NullsInAUniqueIndexAreNotReadForEachSuspect) {
  if (OlderVersion() < 150000) GTEST_SKIP() << "NULLS NOT DISTINCT needs 15";
  Attach("CREATE TABLE t (id int PRIMARY KEY, a int, b int, UNIQUE NULLS NOT DISTINCT (a, b))");
  target.Sql("INSERT INTO t SELECT -g, NULL, g FROM generate_series(1, 2000) g");
  source.Sql("INSERT INTO t SELECT g, NULL, g FROM generate_series(1, 2000) g");
  CatchUp({"--on-conflict=overwrite"});
  ExpectFewReads(2000);
  EXPECT_EQ(target.Digest(), source.Digest());
}

TEST_F(MatchingTest, KeyWithoutOverlapsIsSearchedThroughItsIndex) {
  if (OlderVersion() < 180000) GTEST_SKIP() << "WITHOUT OVERLAPS needs 18";
  Attach(
      R"(CREATE TABLE t (id int4range, valid int4range, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
            INSERT INTO t SELECT int4range(g, g + 1), '[1,5)' FROM generate_series(1, 2000) g)");
  // So that a scan does not come upon each row at once.
  target.Sql(
      "TRUNCATE t; INSERT INTO t SELECT int4range(g, g + 1), '[1,5)' FROM generate_series(2000, 1, "
      "-1) g");
  source.Sql("UPDATE t SET valid = '[2,6)'");
  CatchUp();
  ExpectFewReads(2000);
  ExpectEqual();
}

TEST_F(MatchingTest, KeyIsRoundedAsTheTargetStoredItButNeverCutShort) {
  source.Sql(
      R"(CREATE TABLE t (at timestamp, n numeric, name text, v int, PRIMARY KEY (at, n, name));
                INSERT INTO t VALUES ('2020-01-01', 1, 'abcd', 0))");
  target.Sql(R"(CREATE DOMAIN price AS numeric(9, 2);
                CREATE TABLE t (at timestamp(3), n price, name varchar(3), v int,
                    PRIMARY KEY (at, n, name));
                INSERT INTO t VALUES ('2020-01-01', 1, 'abc', 0))");
  Attach();
  source.Sql("INSERT INTO t VALUES ('2020-01-01 00:00:00.123456', 1.234, 'a', 0)");
  CatchUp();
  source.Sql("UPDATE t SET v = 1 WHERE name = 'a'; DELETE FROM t WHERE name = 'abcd'");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT name, v FROM t ORDER BY 1"), "a|1\nabc|0");
  EXPECT_EQ(target.Sql("SELECT kind FROM pgbarge.conflicts"), "delete_missing");
}

TEST_F(MatchingTest, RowThatSharesADeferrableKeyWithOursIsLeftAlone) {
  source.Sql("CREATE TABLE t (id int PRIMARY KEY, v text)");
  target.Sql("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text)");
  Attach();
  target.Sql("INSERT INTO t SELECT generate_series(1, 3), 'mine'");
  source.Sql(R"(BEGIN; INSERT INTO t SELECT generate_series(1, 3), 'x';
                UPDATE t SET id = 4 WHERE id = 1; DELETE FROM t WHERE id < 4; COMMIT)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT * FROM t ORDER BY id"), "1|mine\n2|mine\n3|mine\n4|x");
}

// Old and new values together are more than a query may select.
TEST_F(MatchingTest, KeylessTableOfManyColumns) {
  std::string columns = "id int";
  for (int i = 0; i < 850; ++i) absl::StrAppendFormat(&columns, ", c%d smallint", i);
  Attach("CREATE TABLE t (" + columns +
         "); ALTER TABLE t REPLICA IDENTITY FULL;"
         "INSERT INTO t SELECT generate_series(1, 4)");
  target.Sql("DELETE FROM t WHERE id = 1");
  source.Sql("UPDATE t SET c849 = id WHERE id < 3; DELETE FROM t WHERE id > 2");
  CatchUp({"--on-conflict=overwrite"});
  EXPECT_EQ(target.Digest(), source.Digest());
}

using NotValidTest = ReplicationTest;

TEST_F(NotValidTest, RowsThatBreakANotNullConstraintAreStillFound) {
  if (source.Connect().server_version() < 180000 || target.Connect().server_version() < 180000) {
    GTEST_SKIP() << "NOT NULL ... NOT VALID needs PostgreSQL 18";
  }
  source.Sql(R"(CREATE TABLE t (customer int, note text); CREATE INDEX ON t (customer);
      ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (NULL, 'a'), (NULL, 'b'), (1, 'c');
      ALTER TABLE t ADD CONSTRAINT filled NOT NULL customer NOT VALID)");
  CatchUp();
  source.Sql("UPDATE t SET customer = 0 WHERE note = 'a'; DELETE FROM t WHERE note = 'b'");
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::matching_test
