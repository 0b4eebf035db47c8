// Which tables and rows are replicated: --tables, --exclude-tables, --keyless, and publications
// that exist already.
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::selection_test {
namespace {

class SelectionTest : public ReplicationTest {
 protected:
  std::string Published() {
    return source.Sql(R"(SELECT string_agg(schemaname || '.' || tablename, ' '
                                           ORDER BY schemaname, tablename)
                         FROM pg_publication_tables WHERE pubname <> 'pgbarge_capture')");
  }
};

TEST_F(SelectionTest, PatternsChooseTablesAndBringPartitions) {
  Both(R"(CREATE SCHEMA "Sales"; CREATE TABLE "Sales"."A,b" (id int PRIMARY KEY);
          CREATE TABLE "Sales".log (v int); CREATE TABLE other (v int);
          CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
          CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
          CREATE TABLE "Sales".high PARTITION OF parted DEFAULT)");
  for (const auto& [flags, tables] : std::vector<std::pair<Flags, std::string>>{
           {{"--tables=PARTED"}, "Sales.high public.low"},
           {{"--tables", R"( "Sales"."A,b" , l?w, )"}, "Sales.A,b public.low"},
           {{R"(--tables="Sales".*)", "--tables=low", "--exclude-tables=*.log,*.high"},
            "Sales.A,b public.low"},
           {{"--exclude-tables=*.(log|other),parted"}, "Sales.A,b"}}) {
    Attach("", flags);
    EXPECT_EQ(Published(), tables) << flags.front();
    Command("drop");
  }
}

TEST_F(SelectionTest, PatternThatMatchesNothingIsAnError) {
  Both(R"(CREATE TABLE "Orders" (id int PRIMARY KEY); CREATE VIEW v AS SELECT)");
  EXPECT_THAT(CatchUp({kNoCopy, "--tables=Orders,v,x';--"}, 1),
              Names("Orders matches no table", "double quotes", "v matches no table that can be",
                    "x';-- matches no table"));
  EXPECT_THAT(CatchUp({kNoCopy, "--exclude-tables=*"}, 1), Names("no table is selected"));
  EXPECT_EQ(Traces(), "");
}

TEST_F(SelectionTest, SelectionIsRemembered) {
  Attach("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (v int)", {"--tables=a"});
  source.Sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); DELETE FROM b WHERE v = 2");
  EXPECT_THAT(CatchUp(), ::testing::Not(Names("public.b")));
  CatchUp({"--tables= A"});
  EXPECT_THAT(CatchUp({"--tables=a,b"}, 1), Names("was set up with --tables='a'"));
  EXPECT_EQ(target.Sql("SELECT (TABLE a), (TABLE b)"), "1|");
}

TEST_F(SelectionTest, TableIsNotFedTwice) {
  Both(
      "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE bare (v int); CREATE TABLE rest (v "
      "int)");
  Attach("", {"--keyless=full", "--exclude-tables=rest"});
  const Flags second = {kNoCopy, "--keyless=full", "--slot=second"};
  EXPECT_THAT(CatchUp(second, 1), Names("slot \"pgbarge\" already replicates table \"public.bare\"",
                                        "already replicates table \"public.keyed\""));
  CatchUp(With(second, {"--tables=rest"}));
}

TEST_F(SelectionTest, PublicationLeftFromAnEarlierReplicationIsBroughtUpToDate) {
  Attach("CREATE TABLE a (id int PRIMARY KEY)");
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  target.Sql("DROP SCHEMA pgbarge CASCADE");
  Both("CREATE TABLE b (id int PRIMARY KEY)");
  EXPECT_THAT(CatchUp({kNoCopy, "--tables=b"}, 1), Names("is left from an earlier start"));
  Attach();
  EXPECT_EQ(Published(), "public.a public.b");
}

TEST_F(SelectionTest, LockedTableHoldsUpNoResume) {
  Attach("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)");
  source.Sql("INSERT INTO a VALUES (1)");
  pg::Connection locker = source.Connect();
  Must(locker.Run("BEGIN; LOCK b"));
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE a"), "1");
}

TEST_F(SelectionTest, KeylessFullReplicatesUpdatesAndDeletes) {
  Attach(R"(CREATE TABLE bare (v int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
            CREATE TABLE parted (v int) PARTITION BY LIST (v);
            CREATE TABLE leaf PARTITION OF parted DEFAULT;
            CREATE TABLE keyed (id int PRIMARY KEY))",
         {"--keyless= Full"});
  EXPECT_EQ(source.Sql(R"(SELECT relname FROM pg_class WHERE relreplident = 'f'
                          AND relnamespace = 'public'::regnamespace ORDER BY 1)"),
            "bare\nlate\nleaf");
  source.Sql(R"(INSERT INTO bare VALUES (1), (1), (2); DELETE FROM bare WHERE v = 2;
                INSERT INTO late VALUES (1), (2); UPDATE late SET id = 3 - id;
                INSERT INTO parted VALUES (1); UPDATE parted SET v = 2)");
  CatchUp();
  ExpectEqual();
}

TEST_F(SelectionTest, DdlThatWaitsForALockDoesNotStallTheApplication) {
  Both("CREATE TABLE bare (v int)");
  pg::Connection report = source.Connect();
  Must(report.Run("BEGIN; TABLE bare"));
  const auto program = Start({kNoCopy, "--keyless=full", "--endpos=now"});
  // Behind an ALTER TABLE that waited for the report, this would wait for it too.
  source.Sql("SET lock_timeout = '20s'");
  WaitUntil("a second try", [&] {
    source.Sql("UPDATE bare SET v = 1");
    return program->CountInOutput("holds a lock; trying again") >= 2;
  });
  Must(report.Run("COMMIT"));
  program->Wait(0);
  EXPECT_EQ(Published(), "public.bare");
}

TEST_F(SelectionTest, RowFilterAndColumnListOfAPublicationAreObeyed) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "they came with PostgreSQL 15";
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, secret text, v text);
                CREATE PUBLICATION pgbarge FOR TABLE t (id, v) WHERE (id % 2 = 0))");
  target.Sql("CREATE TABLE t (v text, id int PRIMARY KEY)");
  EXPECT_THAT(CatchUp({kNoCopy, "--tables=t"}, 1), Names("is used as it is"));
  Attach();
  source.Sql(R"(INSERT INTO t SELECT g, 'secret', 'v' || g FROM generate_series(1, 40) g;
                UPDATE t SET id = id + 101 WHERE id <= 10; UPDATE t SET v = 'w' WHERE id > 30;
                DELETE FROM t WHERE id BETWEEN 15 AND 20)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT id, v FROM t ORDER BY 1"),
            source.Sql("SELECT id, v FROM t WHERE id % 2 = 0 ORDER BY 1"));
}

TEST_F(SelectionTest, PublicationViaTheRootFillsAnUnpartitionedTable) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
                CREATE TABLE low (v text, id int NOT NULL);
                ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
                CREATE TABLE high PARTITION OF t DEFAULT;
                CREATE PUBLICATION pgbarge FOR TABLE t WITH (publish_via_partition_root))");
  target.Sql("CREATE TABLE t (id int PRIMARY KEY, v text)");
  EXPECT_THAT(CatchUp({kNoCopy}), Names("publish_via_partition_root"));
  source.Sql(R"(INSERT INTO t VALUES (0, 'gone'); TRUNCATE t;
                INSERT INTO t SELECT g, 'v' || g FROM generate_series(1, 40) g;
                UPDATE t SET id = 50 WHERE id = 1; UPDATE low SET v = 'w';
                DELETE FROM high WHERE id < 20)");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE t ORDER BY 1"), source.Sql("TABLE t ORDER BY 1"));
}

}  // namespace
}  // namespace pgbarge::test::selection_test
