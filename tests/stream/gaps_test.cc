// pgbarge stream through DDL: a reader that mirrors its lines must end up with the source's rows.
#include <csignal>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/harness/json_stream.h"

namespace pgbarge::test::gaps_test {
namespace {

using ::testing::IsEmpty;
using ::testing::Not;

void MirrorLine(const nlohmann::json& line, std::map<int, std::string>& rows) {
  if (line["action"] == "T") rows.clear();
  if (line.contains("identity")) rows.erase(line["identity"][0]["value"].get<int>());
  if (!line.contains("columns")) return;
  rows[line["columns"][0]["value"]] =
      absl::StrJoin(line["columns"], "|", [](std::string* out, const nlohmann::json& column) {
        *out += column["value"].is_string() ? column["value"].get<std::string>()
                : column["value"].is_null() ? ""
                                            : column["value"].dump();
      });
}

// Follows docs/formats.md, for tables whose key is their first column.
std::map<std::string, std::map<int, std::string>> Mirror(const std::string& text) {
  std::map<std::string, std::map<int, std::string>> tables;
  Lines open;
  Lsn applied;
  for (const absl::string_view one : absl::StrSplit(text, '\n')) {
    if (!nlohmann::json::accept(one.begin(), one.end())) continue;
    const nlohmann::json end = nlohmann::json::parse(one);
    if (end["action"] == "B") open.clear();
    open.push_back(end);
    if (end["action"] != "C" || Must(Lsn::Parse(end["lsn"].get<std::string>())) <= applied)
      continue;
    applied = Must(Lsn::Parse(end["lsn"].get<std::string>()));
    if (end.contains("snapshot")) tables.clear();
    for (const nlohmann::json& line : open) {
      if (line.contains("table")) MirrorLine(line, tables[line["table"]]);
    }
  }
  return tables;
}

class Gaps : public ReplicationTest {
 protected:
  Gaps() {
    source.Sql(R"(CREATE TYPE mood AS ENUM ('sad');
        CREATE TABLE t (id int PRIMARY KEY, a int, m mood); INSERT INTO t SELECT g, g, 'sad' FROM generate_series(1, 9) g;
        CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1, 'a'))");
  }

  // Returns the lines that this run has added.
  Lines Run(const Flags& flags = {}) {
    const size_t before = stream_.Text().size();
    stream_.Start(With(With({"--endpos=now"}, always_), flags))->Wait(0);
    return ParseLines(stream_.Text().substr(before));
  }

  std::string Mirrored(const std::string& table) {
    return absl::StrJoin(Mirror(stream_.Text())[table], "\n",
                         [](std::string* out, const auto& row) { *out += row.second; });
  }
  std::string Rows(const std::string& table) {
    return source.Sql("SELECT * FROM " + table + " ORDER BY 1");
  }

  // A role that may only read, and so keeps its record in a physical slot.
  void UseReader() {
    source.Sql(absl::StrFormat(
        "CREATE ROLE %s LOGIN REPLICATION PASSWORD 'x' IN ROLE pg_read_all_data", source.name()));
    always_ = {"--source=" + source.Uri() + "?password=x&user=" + source.name()};
  }

  JsonStream stream_{source};
  Flags always_;
};

// The parameter says who chooses the tables, and what watches them.
class GapsTest : public Gaps, public ::testing::WithParamInterface<std::string> {
 protected:
  GapsTest() {
    if (GetParam() == "reader") UseReader();
    if (GetParam() == "captured" || GetParam() == "polled") {
      Run({"--snapshot", GetParam() == "polled" ? "--ddl=off" : "--ddl=require"});
      return;
    }
    source.Sql("CREATE PUBLICATION mine FOR ALL TABLES");
    Run({"--snapshot", "--publication=mine"});
  }

  void ExpectFollows(const std::string& ddl, const std::string& table) {
    source.Sql(ddl);
    Run();
    EXPECT_EQ(Mirrored(table), Rows(table)) << ddl;
  }
};

INSTANTIATE_TEST_SUITE_P(All, GapsTest, ::testing::Values("captured", "polled", "theirs", "reader"),
                         [](const auto& info) { return info.param; });

TEST_P(GapsTest, NewTablesArriveWithTheirRows) {
  ExpectFollows(
      "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2); DELETE FROM a WHERE id "
      "= 1",
      "a");
  ExpectFollows(
      "CREATE TABLE b AS SELECT generate_series(1, 5) id; ALTER TABLE b ADD PRIMARY KEY (id)", "b");
  ExpectFollows(
      "CREATE UNLOGGED TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1); ALTER TABLE c SET "
      "LOGGED",
      "c");
  ExpectFollows(
      "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)",
      "p2");
  ExpectFollows(
      "CREATE TABLE p3 (LIKE p INCLUDING ALL); INSERT INTO p3 VALUES (21); ALTER TABLE p ATTACH "
      "PARTITION p3 FOR VALUES FROM (20) TO (30)",
      "p3");
  ExpectFollows("INSERT INTO a VALUES (3); UPDATE b SET id = -id", "b");
  EXPECT_THAT(Run(), IsEmpty());
}

TEST_P(GapsTest, ATableThatTakesAnothersNameReplacesItsRows) {
  ExpectFollows(
      R"(CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new SELECT id + 5 FROM t;
      BEGIN; ALTER TABLE t RENAME TO t_old; ALTER TABLE t_new RENAME TO t; COMMIT)",
      "t");
  EXPECT_EQ(Mirrored("t_old"), Rows("t_old"));
  if (GetParam() == "reader") return;
  ExpectFollows("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (100)",
                "t");
  source.Sql("DROP TABLE t");
  Run();
  ExpectFollows("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (200)", "t");
}

TEST_P(GapsTest, ValuesThatDdlWritesArrive) {
  ExpectFollows("ALTER TABLE t ALTER a TYPE int USING a * 100", "t");
  ExpectFollows("ALTER TABLE t ALTER id TYPE bigint USING id + 5", "t");
  ExpectFollows("ALTER TABLE t ADD b int DEFAULT 7", "t");
  ExpectFollows("ALTER TABLE p ADD n serial", "p1");
  if (GetParam() != "reader") ExpectFollows("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "t");
  EXPECT_THAT(Run(), IsEmpty());
}

TEST_P(GapsTest, OtherDdlSendsNothingAgain) {
  source.Sql(
      "ALTER TABLE t ADD b int; ALTER TABLE t RENAME a TO c; CREATE INDEX ON t (c); ALTER TYPE "
      "mood ADD VALUE 'glad'; ANALYZE");
  if (GetParam() != "reader") source.Sql("VACUUM FULL p1");
  source.Sql(
      "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)");
  EXPECT_EQ(Actions(Run()), "BIC");
}

TEST_P(GapsTest, ALostSlotIsAStopAndDropLeavesNothing) {
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  EXPECT_THAT(stream_.Refusal(always_), Names("no longer exists", "missed"));
  Program({"drop", "--source=" + source.Uri()}).Wait(0);
  EXPECT_EQ(
      source.Sql(
          R"(SELECT pubname FROM pg_publication WHERE pubname <> 'mine' UNION ALL SELECT slot_name FROM pg_replication_slots
                          UNION ALL SELECT evtname FROM pg_event_trigger)"),
      "");
}

TEST_P(GapsTest, DdlUnderLoadAndKills) {
  std::mt19937_64 random = SeededRandom();
  std::jthread writer([&, seed = random()](const std::stop_token& stop) {
    std::mt19937_64 own(seed);
    pg::Connection connection = source.Connect();
    while (!stop.stop_requested()) {
      Must(connection.Run(absl::StrFormat(
          "UPDATE t SET a = a + 1 WHERE id = %d; SELECT pg_sleep(0.005)", own() % 9 + 1)));
    }
  });
  auto program = stream_.Start(always_);
  for (int i = 0; i < 6; ++i) {
    source.Sql(absl::StrFormat(R"(ALTER TABLE t ALTER a TYPE int USING a + 1000;
        CREATE TABLE n%1$d AS SELECT id, a FROM t; ALTER TABLE n%1$d ADD PRIMARY KEY (id); UPDATE n%1$d SET a = 0 WHERE id = 1)",
                               i));
    const size_t goal = stream_.Text().size() + random() % 20'000;
    WaitUntil("lines come", [&] { return program->HasEnded() || stream_.Text().size() > goal; });
    if (random() % 2 == 0) continue;
    program->Signal(SIGKILL, 128 + SIGKILL);
    program = stream_.Start(always_);
  }
  writer = {};
  for (const char* table : {"t", "n0", "n1", "n2", "n3", "n4", "n5"}) {
    WaitUntil(table, [&] { return program->HasEnded() || Mirrored(table) == Rows(table); });
  }
  program->Signal(SIGTERM, 0);
}

using PublicationGapsTest = Gaps;

TEST_F(PublicationGapsTest, ANamedOneMustExistForEitherCommand) {
  source.Sql("CREATE PUBLICATION mine FOR TABLE t");
  const std::string untouched = Traces();
  EXPECT_THAT(stream_.Refusal({"--publication=mien"}),
              Names("\"mien\"", "it has mine", "--create-publication"));
  EXPECT_THAT(CatchUp({"--publication=mien"}, 1), Names("\"mien\"", "--create-publication"));
  EXPECT_EQ(Traces(), untouched);
  Run({"--publication=other", "--create-publication", "--slot=lines"});
  CatchUp({"--publication=third", "--create-publication"});
  ExpectEqual();
}

TEST_F(PublicationGapsTest, WhatChangesBetweenRunsIsAStopUntilItIsAccepted) {
  source.Sql("CREATE PUBLICATION mine FOR TABLE t, p1");
  Run({"--publication=mine", "--snapshot"});
  for (const auto& [change, message] :
       {std::pair("ALTER PUBLICATION mine DROP TABLE t; INSERT INTO t VALUES (0); ALTER "
                  "PUBLICATION mine ADD TABLE t",
                  "put back"),
        {"ALTER PUBLICATION mine SET (publish = 'insert')", "was altered"},
        {"ALTER PUBLICATION mine DROP TABLE p1", "no longer in"}}) {
    source.Sql(change);
    for (int run = 0; run < 2; ++run)
      EXPECT_THAT(stream_.Refusal(), Names(message, "--accept-publication"));
    Run({"--accept-publication"});
    EXPECT_THAT(Run(), IsEmpty());
    EXPECT_EQ(Mirrored("t"), Rows("t"));
  }
}

TEST_F(PublicationGapsTest, ATableThatWasLeftOutOfOursStaysOut) {
  Run();
  source.Sql("ALTER PUBLICATION pgbarge DROP TABLE t");
  EXPECT_THAT(stream_.Refusal(), Names("public.t is no longer in"));
  Run({"--accept-publication"});
  source.Sql("INSERT INTO t VALUES (0)");
  EXPECT_THAT(Run(), IsEmpty());
}

TEST_F(PublicationGapsTest, AReplacementThatTheirsLacksIsAStop) {
  source.Sql("CREATE PUBLICATION mine FOR TABLE t");
  Run({"--publication=mine", "--snapshot"});
  source.Sql("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (50)");
  for (int run = 0; run < 2; ++run)
    EXPECT_THAT(stream_.Refusal(), Names("has replaced", R"(ADD TABLE "public"."t";)"));
  source.Sql("ALTER PUBLICATION mine ADD TABLE t");
  Run();
  EXPECT_EQ(Mirrored("t"), "50");
}

TEST_F(PublicationGapsTest, ARootIsSentAgainOnlyForRowsThatNoChangeShows) {
  source.Sql("CREATE PUBLICATION mine FOR TABLE p WITH (publish_via_partition_root)");
  Run({"--publication=mine", "--snapshot"});
  source.Sql(
      R"(CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11);
      CREATE TABLE p3 (LIKE p); ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (20) TO (30))");
  EXPECT_EQ(Actions(Run()), "BIC");
  for (const char* ddl : {"TRUNCATE p1",
                          "CREATE TABLE p4 (LIKE p); INSERT INTO p4 VALUES (31); ALTER TABLE p "
                          "ATTACH PARTITION p4 DEFAULT"}) {
    source.Sql(ddl);
    Run();
    EXPECT_EQ(Mirrored("p"), Rows("p")) << ddl;
  }
}

TEST_F(PublicationGapsTest, TheOutboxIsLeftOutUnlessItIsNamed) {
  Run();
  Program({"outbox", "install", "--database=" + source.Uri()}).Wait(0);
  source.Sql("CREATE PUBLICATION mine FOR ALL TABLES");
  const std::vector<Flags> streams = {
      {}, {"--slot=later"}, {"--slot=theirs", "--publication=mine"}};
  for (const Flags& flags : streams) EXPECT_THAT(Run(flags), IsEmpty());
  Run({"--slot=events", "--tables=pgbarge_outbox.event"});
  source.Sql("SELECT pgbarge_outbox.publish('a', 'b')");
  Program({"outbox", "dispatch", "--database=" + source.Uri(), "--subscription=s", "--topic=a",
           "--drain"})
      .Wait(0);
  for (const Flags& flags : streams) EXPECT_THAT(Run(flags), IsEmpty());
  EXPECT_EQ(Actions(Run({"--slot=events"})), "BIC");
}

// That release kept only the publication's comment.
TEST_F(PublicationGapsTest, AStreamOfTheFirstReleaseGoesOnAndCatchesUp) {
  source.Sql(R"(CREATE PUBLICATION pgbarge FOR TABLE t, p1;
      COMMENT ON PUBLICATION pgbarge IS 'Made by pgbarge. Slots: pgbarge. Consumers: pgbarge. Tables: /';
      SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput');
      INSERT INTO p VALUES (2); ALTER TABLE t ALTER a TYPE int USING -a; CREATE TABLE n AS SELECT 1 id)");
  Run();
  EXPECT_EQ(Mirrored("p1"), "2|");
  EXPECT_EQ(Mirrored("t"), Rows("t"));
  EXPECT_EQ(Mirrored("n"), "1");
  EXPECT_EQ(source.Sql("TABLE pg_event_trigger"), "");
  source.Sql("INSERT INTO t VALUES (0)");
  EXPECT_EQ(Actions(Run({"--ddl=auto"})), "BIC");
  source.Sql("ALTER TABLE t ADD b int");
  EXPECT_EQ(Actions(Run({"--schema-changes"})), "BMC");
}

TEST_F(PublicationGapsTest, ASnapshotGoesOnAtItsTableWithoutTheFlag) {
  source.Sql(R"(CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL);
      INSERT INTO a SELECT g, repeat('a', 200) FROM generate_series(1, 2000) g; INSERT INTO b TABLE a)");
  // The file gets full within table b.
  Program first("/bin/sh",
                {"-c", R"(ulimit -f 2000; exec "$@" >>"$0")", stream_.path(), kPgbarge, "stream",
                 "--snapshot", "--source=" + source.Uri()},
                {}, -1);
  EXPECT_THAT(first.Wait(1), Names("could not write"));
  source.Sql("UPDATE a SET v = 'new' WHERE id = 1; DELETE FROM b WHERE id < 9");
  const Lines rest = Run();
  EXPECT_EQ(absl::c_count_if(rest, [](const auto& line) { return line.value("table", "") == "a"; }),
            1);
  EXPECT_THAT(Actions(rest), Not(Names("D")));
  for (const char* table : {"a", "b", "t", "p1"}) EXPECT_EQ(Mirrored(table), Rows(table));
}

TEST_F(PublicationGapsTest, ATableSyncLetsChangesFlowWhileATransactionStaysOpen) {
  Run({"--snapshot"});
  pg::Connection open = source.Connect();
  Must(open.Run("BEGIN; INSERT INTO p VALUES (5)"));
  const auto program = stream_.Start();
  EXPECT_THAT(Program({"recopy", "--source=" + source.Uri(), "--tables=t"}).Wait(0),
              Names("public.t"));
  source.WaitForRow("SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'");
  source.Sql("INSERT INTO p VALUES (6)");
  WaitUntil("the change comes", [&] { return Mirrored("p1") == Rows("p1"); });
  Must(open.Run("COMMIT"));
  WaitUntil("the rows come",
            [&] { return absl::StrContains(stream_.Text(), R"({"action":"C","sync":true)"); });
  program->Signal(SIGTERM, 0);
  for (const char* table : {"t", "p1"}) EXPECT_EQ(Mirrored(table), Rows(table));
}

TEST_F(PublicationGapsTest, CapturedTablesAreNotSentTwiceHoweverFastTheyCome) {
  const auto program = stream_.Start();
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')");
  for (int i = 0; i < 200; ++i)
    source.Sql(
        absl::StrFormat("CREATE TABLE n%1$d (id int PRIMARY KEY); INSERT INTO n%1$d VALUES (1); "
                        "SELECT pg_sleep(0.02)",
                        i));
  program->Signal(SIGTERM, 0);
  Run();
  EXPECT_THAT(stream_.Text(), Not(Names(R"("sync")")));
}

TEST_F(PublicationGapsTest, AlteredTablesAreLeftAloneOnRequest) {
  Run();
  source.Sql("ALTER TABLE t ALTER a TYPE bigint; ALTER TABLE p1 RENAME TO first");
  EXPECT_THAT(Run({"--sync-altered-tables=false"}), IsEmpty());
  EXPECT_THAT(Run(), IsEmpty());
}

}  // namespace
}  // namespace pgbarge::test::gaps_test
