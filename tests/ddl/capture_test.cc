// Capture on the source: who installs it, what it leaves behind, and that it harms no command.
#include <csignal>

#include "absl/strings/match.h"
#include "nlohmann/json.hpp"
#include "tests/ddl/fixture.h"

namespace pgbarge::test::capture_test {
namespace {

using ::testing::Not;
using CaptureTest = DdlTest;

constexpr const char* kTriggers = "SELECT count(*) FROM pg_event_trigger";

TEST_F(CaptureTest, DropRemovesItAndRestoresIdentities) {
  Copy(kItems);
  source.Sql(
      "CREATE TABLE log (line text); INSERT INTO log VALUES ('a'); UPDATE log SET line = 'b'");
  CatchUp();
  ExpectAlike();
  constexpr const char* kIdentity = "SELECT relreplident FROM pg_class WHERE relname = 'log'";
  EXPECT_EQ(source.Sql(kIdentity) + target.Sql(kIdentity), "fd");
  EXPECT_THAT(Command("drop"), Names("removed the capture"));
  EXPECT_EQ(Traces(), "");
  EXPECT_EQ(source.Sql(kTriggers) + source.Sql(kIdentity), "0d");
}

TEST_F(CaptureTest, ServesTwoSlotsAndGoesWithTheLast) {
  Database other(TargetCluster());
  const Flags to_other = {"--target=" + other.Uri(), "--slot=other"};
  Copy(kItems);
  CatchUp(With(to_other, {"--tables=public.item*"}));
  source.Sql(R"(CREATE TABLE item_more AS TABLE item; CREATE TABLE rest (id int REFERENCES item);
                CREATE VIEW of_rest AS TABLE rest; ALTER TABLE item ADD c int DEFAULT 1;
                ALTER TABLE rest ADD d int; DROP VIEW of_rest)");
  CatchUp();
  CatchUp(to_other);
  ExpectAlike();
  auto selected = source.Digest();
  selected.erase("public.rest");
  EXPECT_EQ(other.Digest(), selected);
  EXPECT_THAT(Command("drop"), Names("kept the capture"));
  EXPECT_THAT(Command("drop", to_other), Names("removed the capture"));
  EXPECT_EQ(Traces(), "");
}

TEST_F(CaptureTest, AnAdministratorCanInstallItForAnotherRole) {
  const Flags mover = WithoutCapture();
  source.Sql(kItems);
  EXPECT_THAT(Command("check", With(mover, {"--ddl=require"}), 1),
              Names("blocker: schema changes"));
  EXPECT_THAT(CatchUp(mover), Names("--capture-sql"));
  source.Sql("INSERT INTO item VALUES (0, 0, 0)");
  const std::string sql = Command("check", With(mover, {"--capture-sql"}));
  EXPECT_THAT(Command("check", mover), Names(sql));
  Must(source.Connect().Run(sql));
  CatchUp(With(mover, {"--ddl=require"}));
  source.Sql("ALTER TABLE item ADD c text DEFAULT 'x'; CREATE TABLE copy AS TABLE item");
  CatchUp(mover);
  ExpectAlike();
  const std::string dropped = Command("drop", mover);
  const std::string prefix = "run on the source: ";
  const size_t start = dropped.find(prefix) + prefix.size();
  Must(source.Connect().Run(dropped.substr(start, dropped.find('\n', start) - start)));
  EXPECT_EQ(source.Sql(kTriggers) + Traces(), "0");
}

TEST_F(CaptureTest, ASchemaOfItsNameIsNotTrusted) {
  source.Sql(
      absl::StrCat(kItems, "CREATE SCHEMA pgbarge_capture AUTHORIZATION ", NewRole("anyone")));
  EXPECT_THAT(CatchUp(), Names("schema changes are not carried"));
  EXPECT_EQ(source.Sql(kTriggers), "0");
}

TEST_F(CaptureTest, OnlyItCanWriteARecord) {
  Copy(kItems);
  pg::Connection session = source.Connect();
  Must(session.Run("SET ROLE " + NewRole("writer", "IN ROLE pg_write_all_data")));
  for (const char* sql : {"INSERT INTO pgbarge_capture.ddl (kind, body) VALUES ('record', '{}')",
                          "SELECT pgbarge_capture.put('record', '{}')",
                          "SELECT pgbarge_capture.put_rows(true, '[]')"}) {
    EXPECT_FALSE(session.Run(sql).ok()) << sql;
  }
}

TEST_F(CaptureTest, IsLeftOutBesideAPublicationOfAllTables) {
  source.Sql(absl::StrCat(kItems, "CREATE PUBLICATION theirs FOR ALL TABLES"));
  EXPECT_THAT(CatchUp(), Names("\"theirs\" has all tables"));
  EXPECT_EQ(source.Sql(kTriggers), "0");
}

TEST_F(CaptureTest, ItsTablesStayOutOfAStreamOfAllTables) {
  Copy(absl::StrCat(kItems, "CREATE PUBLICATION everything FOR ALL TABLES"), {"--ddl=require"});
  const Flags stream = {
      "stream",      "--source", source.Uri(), "--slot=lines", "--publication=everything",
      "--endpos=now"};
  Program(stream).Wait(0);
  source.Sql("ALTER TABLE item ADD c int; INSERT INTO item VALUES (0)");
  EXPECT_THAT(Program(stream).Wait(0), ::testing::AllOf(Names("\"item\""), Not(Names("\"ddl\""))));
}

TEST_F(CaptureTest, ACommandSucceedsThoughItsRecordCannotBeWritten) {
  Copy(kItems);
  pg::Connection blocker = source.Connect();
  Must(blocker.Run("BEGIN; LOCK pgbarge_capture.ddl"));
  source.Sql("ALTER TABLE item ALTER a TYPE int USING a * 2");
  Must(blocker.Run("ROLLBACK"));
  EXPECT_THAT(CatchUp(), Names("is stale", "copied again"));
  ExpectAlike();
}

TEST_F(CaptureTest, ALaterRecordDoesNotHideWhatWasDoneWhileItWasDisabled) {
  Copy(kItems);
  source.Sql(
      R"(ALTER EVENT TRIGGER "!pgbarge_end" DISABLE; ALTER EVENT TRIGGER "!pgbarge_rewrite" DISABLE;
                ALTER TABLE item ALTER a TYPE int USING a * 2)");
  EXPECT_THAT(Command("status"), Names("event triggers are disabled"));
  source.Sql(R"(ALTER EVENT TRIGGER "!pgbarge_end" ENABLE ALWAYS;
                ALTER EVENT TRIGGER "!pgbarge_rewrite" ENABLE ALWAYS; ALTER TABLE item ADD c int)");
  CatchUp();
  ExpectAlike();
}

TEST_F(CaptureTest, TwoTransactionsCanCreateTablesAtOnce) {
  Copy(kItems);
  pg::Connection first = source.Connect();
  Must(first.Run("BEGIN; CREATE TABLE one (id int PRIMARY KEY); INSERT INTO one VALUES (1)"));
  source.Sql(R"(CREATE TABLE two (id int REFERENCES item); INSERT INTO two VALUES (2);
                UPDATE two SET id = 3; CREATE VIEW of_two AS TABLE two)");
  Must(first.Run("COMMIT"));
  EXPECT_THAT(Command("status"), Names("\"public.two\" is new"));
  CatchUp();
  ExpectAlike();
}

TEST_F(CaptureTest, ATableMayBecomeLoggedWhileAnotherIsBeingCreated) {
  Copy(kItems);
  source.Sql("ALTER TABLE item SET UNLOGGED; DELETE FROM item WHERE id = 1");
  pg::Connection first = source.Connect();
  Must(first.Run("BEGIN; CREATE TABLE one (id int PRIMARY KEY)"));
  source.Sql("ALTER TABLE item SET LOGGED");
  Must(first.Run("COMMIT"));
  CatchUp();
  ExpectAlike();
}

TEST_F(CaptureTest, AnOldSnapshotIsAStopAndNotAWrongRecord) {
  Copy(kItems);
  pg::Connection session = source.Connect();
  Must(session.Run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"));
  source.Sql("ALTER TABLE item RENAME b TO c");
  Must(session.Run("ALTER TABLE item ALTER a SET NOT NULL; COMMIT"));
  EXPECT_THAT(CatchUp({}, 1), Names("could not describe", "--ddl-only"));
}

TEST_F(CaptureTest, CanBeTurnedOffAndOn) {
  Copy(absl::StrCat(kItems, "CREATE TABLE old (id int PRIMARY KEY)"), {"--ddl=off"});
  source.Sql("DROP TABLE old; INSERT INTO item VALUES (0)");
  CatchUp();
  EXPECT_EQ(source.Sql(kTriggers) + target.Sql("SELECT count(*) FROM old"), "00");
  source.Sql("DELETE FROM item WHERE id = 0");
  CatchUp({"--ddl=auto"});
  source.Sql("ALTER TABLE item ADD c int DEFAULT 1");
  CatchUp();
  ExpectEqual();
  const auto status = nlohmann::json::parse(Command("status", {"--json"}));
  EXPECT_TRUE(status["ddl"] == "auto" && status["ddl_captured"] == true);
  CatchUp({"--ddl=off"});
  EXPECT_EQ(source.Sql(kTriggers), "0");
}

TEST_F(CaptureTest, ASourceMayStartWithoutTables) {
  const auto program = Follow();
  source.Sql(kItems);
  WaitUntilSynced(*program);
  ExpectAlike();
  EXPECT_THAT(program->Signal(SIGTERM, 0), Names("carried CREATE TABLE: table public.item"));
}

TEST(CaptureEncodingTest, NamesAndRowsKeepTheirBytes) {
  constexpr const char* kLatin = "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0";
  Replication latin(kLatin, kLatin);
  latin.source.Sql(kItems);
  latin.CatchUp();
  latin.source.Sql(
      R"(CREATE TABLE "café" AS SELECT 'é' AS "été"; ALTER TABLE "café" RENAME TO "thé";
                      INSERT INTO "thé" VALUES ('ü'); COMMENT ON TABLE "thé" IS 'ß')");
  latin.CatchUp();
  latin.ExpectEqual();
  EXPECT_EQ(latin.target.Sql("SELECT obj_description('\"thé\"'::regclass)"), "ß");
}

TEST_F(CaptureTest, AnOldSnapshotDoesNotMakeANewLabelARename) {
  Copy("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, e e)");
  pg::Connection session = source.Connect();
  Must(session.Run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"));
  source.Sql("ALTER TYPE e ADD VALUE 'b'");
  source.Sql("INSERT INTO t VALUES (1, 'b')");
  Must(session.Run("ALTER TYPE e ADD VALUE 'c'; COMMIT"));
  CatchUp();
  ExpectAlike();
}

TEST_F(CaptureTest, AnAlterDoesNotUndoAGrantOrRevokeThatCommitsFirst) {
  Copy(kItems);
  for (const auto& [alter, privileges] :
       {std::pair("ALTER TABLE item ALTER a SET DEFAULT 1", "GRANT SELECT ON item TO pg_monitor"),
        {"ALTER TABLE item ALTER a SET DEFAULT 2", "REVOKE SELECT ON item FROM pg_monitor"}}) {
    pg::Connection session = source.Connect();
    Must(session.Run(absl::StrCat("BEGIN;", alter)));
    source.Sql(absl::StrCat("SET lock_timeout = '10s';", privileges));
    Must(session.Run("COMMIT"));
    CatchUp();
    ExpectAlike();
  }
}

TEST_F(CaptureTest, AGrantOnAViewNeedsNoLockOnItsTable) {
  Copy(absl::StrCat(kItems, "CREATE VIEW seen AS TABLE item"));
  pg::Connection holder = source.Connect();
  Must(holder.Run("BEGIN; LOCK item"));
  source.Sql("GRANT SELECT ON seen TO PUBLIC; COMMENT ON VIEW seen IS 'all'");
  Must(holder.Run("COMMIT"));
  CatchUp();
  ExpectAlike();
}

TEST_F(CaptureTest, ItsFirstRecordDoesNotHideAnEarlierRewrite) {
  Copy(kItems, {kNoDdl});
  source.Sql("ALTER TABLE item ALTER a TYPE int USING a * 2");
  CatchUp({"--ddl=auto", "--endpos=0/1"});
  source.Sql("CREATE INDEX ON item (a)");
  CatchUp();
  ExpectAlike();
}

}  // namespace
}  // namespace pgbarge::test::capture_test
