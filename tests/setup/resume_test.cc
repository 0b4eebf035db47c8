// Where going on would lose changes, it refuses, with the cause and the remedy.
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::resume_test {
namespace {

constexpr const char* kTable = "CREATE TABLE t (id int PRIMARY KEY)";
constexpr const char* kBackUp = "cp -a data backup";
constexpr const char* kRestore = "rm -r data; cp -a backup data";

// Both commands name the problem, and replicate writes no row.
void ExpectRefusal(Replication& link, const std::string& finding, const std::string& message) {
  const auto before = link.target.Digest();
  EXPECT_THAT(link.CatchUp({kNoCopy}, 1), Names(message, "HINT"));
  EXPECT_THAT(link.Command("check", {"--json"}, 1), Names("\"" + finding + "\""));
  EXPECT_EQ(link.target.Digest(), before);
}

struct LostChanges {
  const char* name;
  const char* on_source;
  const char* on_target;
  const char* finding;
  const char* message;
};

class LostChangesTest : public ReplicationTest,
                        public ::testing::WithParamInterface<LostChanges> {};

TEST_P(LostChangesTest, IsRefused) {
  Attach(kTable, {kNoDdl});
  source.Sql("INSERT INTO t VALUES (1)");
  source.Sql(GetParam().on_source);
  target.Sql(GetParam().on_target);
  source.Sql("INSERT INTO t VALUES (2)");
  ExpectRefusal(*this, GetParam().finding, GetParam().message);
}

INSTANTIATE_TEST_SUITE_P(
    , LostChangesTest,
    ::testing::Values(
        LostChanges{"SlotAdvanced",
                    "SELECT pg_replication_slot_advance('pgbarge', pg_current_wal_lsn())", "",
                    "slot_ahead", "slot \"pgbarge\" is already at"},
        LostChanges{"SlotDropped", "SELECT pg_drop_replication_slot('pgbarge')", "", "slot_missing",
                    "no longer exists"},
        LostChanges{"SlotMadeAgain",
                    "SELECT pg_drop_replication_slot('pgbarge'); "
                    "SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput')",
                    "", "slot_ahead", "recreated"},
        LostChanges{"PublicationDropped", "DROP PUBLICATION pgbarge", "", "publication_missing",
                    "was dropped"},
        LostChanges{"PublicationMadeAgain",
                    "DROP PUBLICATION pgbarge; CREATE PUBLICATION pgbarge FOR TABLE t", "",
                    "publication_missing", "was dropped"},
        LostChanges{"TablePutBack",
                    "ALTER PUBLICATION pgbarge DROP TABLE t; INSERT INTO t VALUES (3); "
                    "ALTER PUBLICATION pgbarge ADD TABLE t",
                    "", "member_replaced", "was put back"},
        LostChanges{"TableMadeAgain",
                    "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); ALTER PUBLICATION "
                    "pgbarge ADD TABLE t",
                    "", "member_replaced", "public.t"},
        LostChanges{"TableTakenOut", "ALTER PUBLICATION pgbarge DROP TABLE t", "", "member_removed",
                    "no longer in publication"},
        LostChanges{"ActionsNarrowedAndWidened",
                    "ALTER PUBLICATION pgbarge SET (publish = 'insert'); DELETE FROM t; "
                    "ALTER PUBLICATION pgbarge SET (publish = 'insert, update, delete, truncate')",
                    "", "publication_altered", "was altered"},
        LostChanges{"ViaRootSetAndReset",
                    "ALTER PUBLICATION pgbarge SET (publish_via_partition_root); "
                    "ALTER PUBLICATION pgbarge SET (publish_via_partition_root = false)",
                    "", "publication_altered", "was altered"},
        LostChanges{"PositionDeleted", "", "DELETE FROM pgbarge.progress", "position_missing",
                    "is missing"},
        LostChanges{"TargetFromBeforeTheFirstStart", "", "DROP SCHEMA pgbarge CASCADE",
                    "slot_forgotten", "restored from a backup"},
        LostChanges{"UnreleasedFormat", "", "UPDATE pgbarge.version SET version = 3",
                    "state_unreadable", "no release"},
        LostChanges{"NewerFormat", "", "UPDATE pgbarge.version SET version = 999",
                    "state_unreadable", "version 999"}),
    [](const auto& info) { return info.param.name; });

using RunningTest = ReplicationTest;

TEST_F(RunningTest, StopsWhenItsPublicationIsMadeAgain) {
  Attach(kTable);
  const auto program = Follow();
  source.Sql(R"(BEGIN; DROP PUBLICATION pgbarge; CREATE PUBLICATION pgbarge FOR TABLE t; COMMIT)");
  EXPECT_THAT(program->Wait(1), Names("publication \"pgbarge\" was dropped", "HINT"));
}

TEST_F(RunningTest, StopsAtAChangeMadeWithoutItsPublication) {
  Attach(kTable);
  const auto program = Follow();
  source.Sql("DROP PUBLICATION pgbarge; INSERT INTO t VALUES (1)");
  EXPECT_THAT(program->Wait(1), Names("publication", "dropped", "HINT"));
}

TEST_F(RunningTest, StopsWhenATableIsPutBackAndGoesOnIfTold) {
  Attach("CREATE TABLE first (id int PRIMARY KEY)", {kNoDdl});
  const auto program = Follow();
  Both(kTable);
  source.Sql("ALTER PUBLICATION pgbarge ADD TABLE t");
  program->WaitForOutput("replicating slot", 2);
  target.WaitForRow("SELECT FROM pgbarge.tables WHERE table_name = 't' AND NOT pending");
  source.Sql("ALTER PUBLICATION pgbarge DROP TABLE t");
  EXPECT_THAT(program->Wait(1), Names("is no longer in publication"));
  source.Sql("ALTER PUBLICATION pgbarge ADD TABLE t; INSERT INTO t VALUES (1)");
  const std::string output = CatchUp({}, 1);
  ASSERT_THAT(output, Names("was put back", "DELETE FROM"));
  target.Sql(output.substr(output.find("DELETE FROM")));
  CatchUp();
  ExpectEqual();
}

TEST_F(RunningTest, StopsWhenThePublicationIsAlteredAndGoesOnIfTold) {
  Attach(kTable);
  const auto program = Follow();
  source.Sql("ALTER PUBLICATION pgbarge SET (publish = 'insert, update')");
  const std::string output = program->Wait(1);
  ASSERT_THAT(output, Names("was altered", "publish all actions again", "UPDATE pgbarge"));
  EXPECT_THAT(Command("cutover", {"--accept-missing=publication_altered"}, 1),
              Names("was altered"));
  target.Sql(output.substr(output.find("UPDATE pgbarge")));
  CatchUp({}, 1);
  source.Sql(R"(ALTER PUBLICATION pgbarge SET (publish = 'insert, update, delete, truncate');
                INSERT INTO t VALUES (1))");
  CatchUp();
  ExpectEqual();
}

using AdoptedSlotTest = ReplicationTest;

TEST_F(AdoptedSlotTest, IsNotAdoptedAgainByARestoredTarget) {
  Both(kTable);
  source.Sql(R"(CREATE PUBLICATION pgbarge FOR TABLE t;
                SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput');
                INSERT INTO t VALUES (1))");
  Attach();
  target.Sql("DROP SCHEMA pgbarge CASCADE; DELETE FROM t");
  ExpectRefusal(*this, "slot_forgotten", "restored from a backup");
  Command("drop", {"--target="});
  EXPECT_EQ(Traces(), "publication pgbarge");
}

TEST_F(AdoptedSlotTest, ThatFallsBackInACrashIsNoDivergence) {
  Both(kTable);
  source.Sql(R"(CREATE PUBLICATION pgbarge FOR TABLE t;
                SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput'))");
  Both("INSERT INTO t VALUES (1)");
  source.Sql("SELECT pg_replication_slot_advance('pgbarge', pg_current_wal_flush_lsn())");
  const std::string adopted = source.Sql("SELECT confirmed_flush_lsn FROM pg_replication_slots");
  Attach();
  source.Restart(StopMode::kCrash);
  if (source.Sql("SELECT confirmed_flush_lsn < '" + adopted + "' FROM pg_replication_slots") !=
      "t") {
    GTEST_SKIP() << "the source happened to save the slot";
  }
  CatchUp();
  ExpectEqual();
}

// With clusters of its own, which it may ruin.
class OwnClustersTest : public ::testing::Test {
 protected:
  OwnClustersTest() { link_.Attach(kTable); }

  void Replicate(int id) {
    link_.source.Sql(absl::StrCat("INSERT INTO t VALUES (", id, ")"));
    link_.CatchUp();
  }

  // Takes the WAL beyond any position that the target has reached.
  void WriteMuch() {
    link_.source.Sql("INSERT INTO t SELECT generate_series(100, 5000); SELECT pg_switch_wal()");
  }

  std::unique_ptr<sandbox::Cluster> source_cluster_ = NewSourceCluster();
  std::unique_ptr<sandbox::Cluster> target_cluster_ = NewTargetCluster();
  Replication link_{*source_cluster_, *target_cluster_};
};

TEST_F(OwnClustersTest, InvalidatedSlotIsRefused) {
  link_.source.Sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf()");
  WaitUntil("the slot to be lost", [&] {
    link_.source.Sql("INSERT INTO t SELECT count(*) FROM t; SELECT pg_switch_wal(); CHECKPOINT");
    return link_.source.Sql("SELECT wal_status FROM pg_replication_slots") == "lost";
  });
  ExpectRefusal(link_, "slot_invalidated", "max_slot_wal_keep_size");
  link_.Command("drop");
  EXPECT_EQ(link_.Traces(), "");
}

TEST_F(OwnClustersTest, RestoredTargetIsRefused) {
  link_.target.Restart(StopMode::kFast, kBackUp);
  Replicate(1);
  link_.target.Restart(StopMode::kFast, kRestore);
  link_.source.Sql("INSERT INTO t VALUES (2)");
  ExpectRefusal(link_, "slot_ahead", "restored from a backup");
}

TEST_F(OwnClustersTest, SoIsOneThatIsRestoredWhileItRuns) {
  link_.target.Restart(StopMode::kFast, kBackUp);
  const auto program = link_.Follow();
  link_.source.Sql("INSERT INTO t VALUES (1)");
  link_.source.WaitForRow("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= '" +
                          link_.source.Sql("SELECT pg_current_wal_flush_lsn()") + "'");
  link_.target.Restart(StopMode::kFast, kRestore);
  EXPECT_THAT(program->Wait(1), Names("restored from a backup"));
}

TEST_F(OwnClustersTest, AnotherClusterIsRefused) {
  Database lookalike(SourceCluster());
  lookalike.Sql(absl::StrCat(kTable, R"(; CREATE PUBLICATION pgbarge FOR TABLE t;
      SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput');
      INSERT INTO t VALUES (1))"));
  for (const char* command : {"replicate", "check", "drop"}) {
    EXPECT_THAT(link_.Command(command, {"--source", lookalike.Uri()}, 1), Names("another source"));
  }
  EXPECT_EQ(lookalike.Sql("SELECT count(*) FROM pg_replication_slots"), "1");
  EXPECT_EQ(link_.target.Sql("TABLE t"), "");
}

TEST_F(OwnClustersTest, TimelineThatForkedBeforeThePositionIsRefused) {
  link_.source.Restart(StopMode::kFast, kBackUp);
  Replicate(1);
  link_.source.Restart(StopMode::kFast, absl::StrCat(kRestore, "; touch data/standby.signal"));
  link_.source.Sql("SELECT pg_promote()");
  WriteMuch();
  ExpectRefusal(link_, "source_diverged", "timeline 2 forked at");
}

TEST_F(OwnClustersTest, TimelineThatForkedLaterIsFollowed) {
  Replicate(1);
  link_.source.Sql("INSERT INTO t VALUES (2)");
  link_.source.Restart(StopMode::kFast, "touch data/standby.signal");
  link_.source.Sql("SELECT pg_promote()");
  Replicate(3);
  link_.ExpectEqual();
  EXPECT_EQ(link_.target.Sql("SELECT source_timeline FROM pgbarge.replications"), "2");
}

TEST_F(OwnClustersTest, SourceRestoredOnItsOwnTimelineIsRefused) {
  link_.source.Restart(StopMode::kFast, kBackUp);
  link_.source.Sql("CREATE TABLE unpublished AS SELECT generate_series(1, 1000)");
  Replicate(1);
  link_.source.Restart(StopMode::kFast, kRestore);
  ExpectRefusal(link_, "source_diverged", "its WAL ends at");

  // Now no position gives it away.
  WriteMuch();
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(link_.CatchUp({}, 1), Names("are not those that the target applied"));
  }
  EXPECT_EQ(link_.target.Sql("TABLE t"), "1");
}

}  // namespace
}  // namespace pgbarge::test::resume_test
