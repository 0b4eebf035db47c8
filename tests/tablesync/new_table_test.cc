// Tables and partitions that are created after the first start, without capture.
#include <csignal>

#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::new_table_test {
namespace {

using ::testing::Not;

class NewTableTest : public ReplicationTest {
 protected:
  NewTableTest() {
    source.Sql("CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1)");
    // A schema of this name keeps capture from being installed.
    source.Sql("CREATE SCHEMA pgbarge_capture");
  }
};

TEST_F(NewTableTest, ATableComesWithWhatItNeeds) {
  CatchUp();
  source.Sql(R"(CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('ok'); CREATE SEQUENCE s.loose;
      CREATE FUNCTION s.f(int) RETURNS int IMMUTABLE RETURN $1;
      INSERT INTO old VALUES (2);
      CREATE TABLE s.t (id serial PRIMARY KEY, m s.mood, old int REFERENCES old,
                        n int DEFAULT nextval('s.loose'));
      CREATE INDEX ON s.t (s.f(old)); GRANT SELECT ON s.t TO PUBLIC;
      CREATE VIEW unrelated AS SELECT id, m FROM s.t GROUP BY id;
      INSERT INTO s.t (m, old) VALUES ('ok', 2))");
  EXPECT_THAT(Command("status"), Names("s.t", "not replicated"));
  EXPECT_THAT(Command("verify", {}, 3), Names("s.t"));
  EXPECT_THAT(CatchUp(), Names("adding and copying s.t"));
  source.Sql("INSERT INTO s.t (old) VALUES (1)");
  CatchUp();
  ExpectEqual();
  EXPECT_THAT(Command("cutover", {}, 1), AllOf(Names("view public.unrelated"), Not(Names("s.t"))));
  Command("cutover", {"--accept-missing=unrelated"});
  EXPECT_EQ(target.Sql("INSERT INTO s.t DEFAULT VALUES RETURNING id, n"), "3|3");
}

TEST_F(NewTableTest, ARunningProcessAddsAPartition) {
  source.Sql(R"(CREATE TABLE event (day int PRIMARY KEY, old int REFERENCES old)
                    PARTITION BY RANGE (day);
      CREATE INDEX ON event (old); CREATE TABLE rest PARTITION OF event DEFAULT;
      INSERT INTO event VALUES (5, 1), (50, 1))");
  const auto program = Follow();
  source.Sql(R"(BEGIN; DELETE FROM event WHERE day = 5; INSERT INTO old VALUES (2);
      CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10) PARTITION BY HASH (day);
      CREATE TABLE early0 PARTITION OF early FOR VALUES WITH (MODULUS 1, REMAINDER 0);
      INSERT INTO event VALUES (5, 2); COMMIT)");
  program->WaitForOutput("replicating slot", 2);
  source.Sql("INSERT INTO event VALUES (6, 1)");
  target.WaitForRow("SELECT FROM event WHERE day = 6");
  target.WaitForRow("SELECT WHERE NOT EXISTS (TABLE pgbarge.steps)");
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT count(*) FROM event"), "3");
  EXPECT_THAT(program->Output(), AllOf(Names("is new"), Not(Names("reconnecting"))));
  EXPECT_THAT(Command("cutover"), Not(Names("on the target")));
}

TEST_F(NewTableTest, OneThatCannotBeAddedIsLeftOut) {
  CatchUp();
  source.Sql(R"(CREATE TABLE taken (id int PRIMARY KEY); CREATE TABLE clash (id int PRIMARY KEY);
      CREATE TABLE good (id int PRIMARY KEY); INSERT INTO good VALUES (1))");
  target.Sql(R"(CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (9);
                CREATE DOMAIN clash AS int)");
  const auto program = Follow();
  EXPECT_THAT(program->Output(),
              Names("\"public.taken\" is new, and is not replicated", "\"public.clash\" is new",
                    "adding and copying public.good"));
  target.WaitForRow("TABLE good");
  EXPECT_EQ(target.Sql("TABLE good UNION ALL TABLE taken"), "1\n9");
  EXPECT_THAT(Command("cutover", {}, 1), Names("taken", "clash"));
}

TEST_F(NewTableTest, ATableOfANewExtensionWaitsForThat) {
  // No extension that comes with PostgreSQL has a configuration table.
  constexpr const char* kExtension = R"(
      CREATE EXTENSION citext; CREATE TABLE conf (id int PRIMARY KEY);
      ALTER EXTENSION citext ADD TABLE conf;
      UPDATE pg_extension SET extconfig = ARRAY['conf'::regclass::oid], extcondition = '{""}'
      WHERE extname = 'citext')";
  CatchUp();
  source.Sql(kExtension);
  source.Sql("INSERT INTO conf VALUES (1)");
  EXPECT_THAT(CatchUp(), Names("public.conf", "CREATE EXTENSION citext"));
  target.Sql(kExtension);
  CatchUp();
  ExpectEqual();
}

TEST_F(NewTableTest, RowsThatTheTargetRejectsStopItUntilThatFollows) {
  source.Sql("CREATE TYPE size AS ENUM ('small')");
  CatchUp();
  source.Sql("ALTER TYPE size ADD VALUE 'large'");
  source.Sql("CREATE TABLE box (s size PRIMARY KEY); INSERT INTO box VALUES ('large')");
  EXPECT_THAT(CatchUp({}, 1), Names("public.box", "large", "repeat that DDL"));
  target.Sql("ALTER TYPE size ADD VALUE 'large'");
  CatchUp();
  ExpectEqual();
}

TEST_F(NewTableTest, UnselectedTablesAreNoNews) {
  CatchUp({"--tables=o*"});
  source.Sql("CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE unwanted (id serial)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT to_regclass('other'), to_regclass('unwanted')"), "other|");
  Command("cutover");
}

TEST_F(NewTableTest, ATableThatIsMadeAgainReplacesTheOldOne) {
  source.Sql("CREATE TABLE log (v int)");
  CatchUp({"--keyless=full"});
  source.Sql(R"(INSERT INTO log VALUES (1); DROP TABLE log;
                CREATE TABLE log (v int); INSERT INTO log VALUES (2))");
  CatchUp({"--keyless=full"});
  source.Sql("INSERT INTO log VALUES (3)");
  CatchUp();
  ExpectEqual();
}

TEST_F(NewTableTest, WhatAnExistingTableLacksIsDrift) {
  CatchUp();
  source.Sql("DROP TABLE old; CREATE TABLE old (id int PRIMARY KEY DEFAULT 7 CHECK (id > 0))");
  target.Sql("TRUNCATE old");
  EXPECT_THAT(CatchUp(), Not(Names("no longer in publication")));
  EXPECT_THAT(Command("cutover", {}, 1), Names("column public.old.id", "old_id_check"));
}

TEST_F(NewTableTest, DefaultPrivilegesDoNotOpenIt) {
  source.Sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC");
  CatchUp();
  source.Sql(R"(CREATE TABLE open (id int PRIMARY KEY); CREATE TABLE secret (id serial PRIMARY KEY);
                REVOKE ALL ON secret FROM PUBLIC)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT has_table_privilege('public', name, 'SELECT') "
                       "FROM unnest('{open,secret}'::text[]) name"),
            "t\nf");
}

TEST_F(NewTableTest, SwappedNamesStopItUntilTheTargetFollows) {
  source.Sql("CREATE TABLE rebuilt (id int PRIMARY KEY); INSERT INTO rebuilt VALUES (2)");
  CatchUp();
  constexpr const char* kSwap =
      "ALTER TABLE old RENAME TO retired; ALTER TABLE rebuilt RENAME TO old;";
  source.Sql(absl::StrCat("INSERT INTO old VALUES (3);", kSwap, "INSERT INTO old VALUES (4)"));
  EXPECT_THAT(CatchUp({}, 1), Names("renamed", "public.old"));
  target.Sql(kSwap);
  Command("cutover");
  ExpectEqual();
}

TEST_F(NewTableTest, ARotatedTableKeepsItsRows) {
  CatchUp();
  constexpr const char* kRename =
      "ALTER TABLE old RENAME TO older; ALTER INDEX old_pkey RENAME TO older_pkey;";
  source.Sql(
      absl::StrCat(kRename, "CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (7)"));
  EXPECT_THAT(CatchUp({}, 1), AllOf(Names("now called \"public.older\""), Not(Names("Empty it"))));
  Command("cutover", {}, 1);
  target.Sql(kRename);
  CatchUp();
  Command("cutover");
  ExpectEqual();
}

TEST_F(NewTableTest, ALockOfTheApplicationOnlyPutsItOff) {
  source.Sql("CREATE TABLE event (day int PRIMARY KEY) PARTITION BY RANGE (day)");
  CatchUp();
  source.Sql("CREATE TABLE rest PARTITION OF event DEFAULT; INSERT INTO old VALUES (2)");
  pg::Connection migration = source.Connect();
  Must(migration.Run("BEGIN; LOCK ONLY event"));
  const auto program = Follow();
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT count(*), to_regclass('rest') FROM old"), "2|");
  Must(migration.Run("LOCK rest, old; INSERT INTO event VALUES (1); COMMIT"));
  program->WaitForOutput("copied public.rest");
  EXPECT_EQ(target.Sql("TABLE rest"), "1");
}

TEST_F(NewTableTest, APublicationOfTheUserBringsItsNewTables) {
  source.Sql("CREATE PUBLICATION pgbarge FOR ALL TABLES");
  const auto program = Follow();
  source.Sql("CREATE TABLE fresh (v int); INSERT INTO fresh VALUES (1), (1)");
  program->WaitForOutput("replicating slot", 2);
  source.Sql("INSERT INTO fresh VALUES (1)");
  target.WaitForRow("SELECT FROM fresh HAVING count(*) = 3");
  ExpectEqual();
}

TEST_F(NewTableTest, ItIsCopiedAlsoAfterAStartWithoutACopy) {
  target.Sql("CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1)");
  CatchUp({kNoCopy});
  source.Sql("CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)");
  CatchUp({kNoCopy});
  ExpectEqual();
}

TEST_F(NewTableTest, IsResumedAfterAKill) {
  CatchUp();
  int n = 0;
  for (const char* text :
       {"REPLICA IDENTITY FULL", "ALTER PUBLICATION", "CREATE_REPLICATION_SLOT"}) {
    const std::string table = absl::StrCat("fresh", ++n);
    source.Sql("CREATE TABLE " + table + " AS SELECT 1 AS v");
    Proxy proxy(source);
    proxy.SetTrap({.text = text, .fault = Proxy::Fault::kCutServer});
    const auto program = Start({"--source", proxy.Uri(), "--keyless=full"});
    WaitUntil("the trap", [&] { return proxy.HasSprung(); });
    program->Signal(SIGKILL, 128 + SIGKILL);
    source.Sql("INSERT INTO " + table + " VALUES (1)");
    CatchUp({"--keyless=full"});
    source.Sql("UPDATE " + table + " SET v = 2");
    CatchUp();
    ExpectEqual();
  }
}

// Before the releases of May 2025, such a writer left pgoutput's cache of the table stale.
using OpenWriterTest = ReplicationTest;

TEST_F(OpenWriterTest, DoesNotHideANewTablesLaterRows) {
  source.Sql("CREATE TABLE first (id int PRIMARY KEY)");
  CatchUp({kNoDdl});
  const auto program = Follow();
  source.Sql("CREATE TABLE later (id int PRIMARY KEY)");
  pg::Connection writer = source.Connect();
  Must(writer.Run("BEGIN; INSERT INTO later VALUES (1)"));
  source.WaitForRow("SELECT FROM pg_publication_rel WHERE prrelid = 'later'::regclass");
  Must(writer.Run("INSERT INTO later VALUES (2); COMMIT"));
  target.WaitForRow("SELECT FROM pgbarge.tables WHERE table_name = 'later' AND NOT pending");
  source.Sql("INSERT INTO later SELECT generate_series(3, 100)");
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST(NewTableEncodingTest, ATableThatStaysOutIsNotFoundAgainUnderAnotherEncoding) {
  const std::string latin = "ENCODING LATIN1 TEMPLATE template0";
  Replication link(latin, latin);
  link.Attach("CREATE TABLE t (id int PRIMARY KEY)", {kNoDdl});
  link.Both(R"(CREATE TABLE U&"b\00FCcher" AS SELECT 1 AS n)");
  const auto program = link.Follow();
  // The poll that finds the next table would name the other one first, if that counted as new.
  link.source.Sql("CREATE TABLE later (id int PRIMARY KEY)");
  program->WaitForOutput("is new on the source");
  EXPECT_THAT(program->Output(), Names("later\" is new on the source"));
}

}  // namespace
}  // namespace pgbarge::test::new_table_test
