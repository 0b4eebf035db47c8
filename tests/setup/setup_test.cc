// Starting and resuming: what is made, what is adopted, and what is refused.
#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::setup_test {
namespace {

constexpr const char* kTable = "CREATE TABLE t (id int PRIMARY KEY);";

class SetupTest : public ReplicationTest {
 protected:
  // Runs a first start that must fail and leave nothing behind.
  std::string Refused(Flags flags = {}, int exit_code = 1) {
    const std::string before = Traces();
    flags.insert(flags.begin(), kNoCopy);
    std::string output = CatchUp(flags, exit_code);
    EXPECT_EQ(Traces(), before);
    return output;
  }

  // Starts a first start that cannot finish until `writer` ends its transaction.
  std::unique_ptr<Program> StartBehindAWriter(pg::Connection& writer) {
    Must(writer.Run("BEGIN; SELECT pg_current_xact_id()"));
    auto program = Start({kNoCopy});
    source.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
    return program;
  }
};

TEST_F(SetupTest, WrongUsageExitsWithTwo) {
  Both(kTable);
  EXPECT_THAT(Refused({"--memory-limit=lots"}, 2), Names("--memory-limit", "lots", "64MB"));
  EXPECT_THAT(Refused({"--memory-limit=256"}, 2), Names("at least 1MB"));
  EXPECT_THAT(Refused({"--spill-limit=some"}, 2), Names("--spill-limit", "some"));
  EXPECT_THAT(Refused({"--network-timeout=30"}, 2), Names("--network-timeout", "30s"));
  EXPECT_THAT(Refused({"--keyless=yes"}, 2), Names("--keyless", "refuse or full"));
  EXPECT_THAT(Refused({"--tables="}, 2), Names("--tables"));
  EXPECT_THAT(Refused({"--tables=\"t"}, 2), Names("--tables", "quote"));
  EXPECT_THAT(Refused({"--endpos=soon"}, 2), Names("--endpos", "soon"));
  EXPECT_THAT(Refused({"--endpos="}, 2), Names("--endpos"));
  EXPECT_THAT(Refused({"--slot=My-Slot"}, 2), Names("My-Slot", "lower-case"));
  EXPECT_THAT(Refused({"--rows=5"}, 2), Names("unknown flag --rows"));
  EXPECT_THAT(Refused({"--target=mysql://db"}, 2), Names("--target", "postgresql://"));
  EXPECT_THAT(Program({"replicate"}).Wait(2), Names("--source", "PGBARGE_SOURCE"));
  EXPECT_THAT(Program({"replikate"}).Wait(2), Names("replikate", "replicate"));
  EXPECT_THAT(Program({"replicate", "--help"}).Wait(0), Names("--spill-dir", "Example"));
}

TEST_F(SetupTest, UnusableEndsAreRefused) {
  Both(kTable);
  EXPECT_THAT(Refused({"--source", source.Uri() + "_absent"}), Names("the source", "_absent"));
  EXPECT_THAT(Refused({"--target=host=" + TargetCluster().directory()}),
              Names("the target", "HINT"));
  EXPECT_THAT(Refused({"--source", target.Uri()}), Names("wal_level = replica", "ALTER SYSTEM"));
  EXPECT_THAT(Refused({"--target", source.Uri()}), Names("same database"));
  EXPECT_THAT(Refused({"--spill-dir=/no/such/place"}), Names("/no/such/place"));
}

TEST_F(SetupTest, ListsEveryTableThatIsInTheWay) {
  Both(R"(CREATE TABLE bare (v int); CREATE TABLE late_key (id int PRIMARY KEY DEFERRABLE);
          CREATE TABLE told_not_to (id int PRIMARY KEY);
          ALTER TABLE told_not_to REPLICA IDENTITY NOTHING;
          CREATE TABLE lost_index (id int NOT NULL); CREATE UNIQUE INDEX gone ON lost_index (id);
          ALTER TABLE lost_index REPLICA IDENTITY USING INDEX gone; DROP INDEX gone;
          CREATE TABLE parted (v int) PARTITION BY LIST (v);
          ALTER TABLE parted REPLICA IDENTITY FULL;
          CREATE TABLE leaf PARTITION OF parted DEFAULT)");
  source.Sql(R"(CREATE TABLE absent (id int PRIMARY KEY); CREATE TABLE viewed (id int PRIMARY KEY);
                CREATE TABLE narrow (id int PRIMARY KEY, extra date))");
  target.Sql("CREATE TABLE narrow (id int PRIMARY KEY); CREATE VIEW viewed AS SELECT 1 id");
  EXPECT_THAT(Refused(),
              Names(R"(ALTER TABLE "public"."bare" REPLICA IDENTITY FULL;)", "public.late_key",
                    "public.told_not_to", "public.lost_index", "public.leaf", "public.absent",
                    "public.viewed", R"(ADD COLUMN extra date;)"));
}

TEST_F(SetupTest, GeneratedKeyIsReplicatedOrRefused) {
  Both(
      "CREATE TABLE t (a int, b int, c int GENERATED ALWAYS AS (b + 1) STORED, PRIMARY KEY (a, "
      "c))");
  if (source.Connect().server_version() < 180000) {
    EXPECT_THAT(Refused(), Names("generated column"));
    source.Sql("ALTER TABLE t REPLICA IDENTITY FULL");
  }
  Attach();
  source.Sql("INSERT INTO t VALUES (1, 1), (1, 2); UPDATE t SET b = 5 WHERE b = 2");
  CatchUp();
  ExpectEqual();
}

TEST_F(SetupTest, ColumnGeneratedOnOnlyOneSideIsNeverSilentlyWrong) {
  constexpr const char* kPlain = "CREATE TABLE t (id int PRIMARY KEY, b int)";
  constexpr const char* kGenerated =
      "CREATE TABLE t (id int PRIMARY KEY, b int GENERATED ALWAYS AS (id + 1) STORED)";
  source.Sql(kPlain);
  target.Sql(kGenerated);
  EXPECT_THAT(Refused(), Names("\"b\"", "DROP EXPRESSION"));

  Both("DROP TABLE t");
  source.Sql(absl::StrCat(kGenerated, "; CREATE PUBLICATION pgbarge FOR TABLE t"));
  target.Sql(kPlain);
  EXPECT_THAT(Refused(), Names("\"b\"", "does not send it"));
}

TEST_F(SetupTest, SourceThatWouldWaitForUsIsRefused) {
  Both(kTable);
  for (const std::string names : {"*", "FIRST 1 (standby, \"PgBarge\")"}) {
    source.Sql("ALTER SYSTEM SET synchronous_standby_names = '" + names +
               "'; SELECT pg_reload_conf()");
    source.WaitForRow("SELECT WHERE current_setting('synchronous_standby_names') = '" + names +
                      "'");
    EXPECT_THAT(Refused(), Names("synchronous_standby_names"));
  }
  source.Sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
}

TEST_F(SetupTest, EndJustInsideANewWalSegmentIsReached) {
  Attach(kTable);
  source.Sql("INSERT INTO t VALUES (1); SELECT pg_switch_wal()");
  CatchUp({"--endpos=" + source.WalPosition().ToString()});
  ExpectEqual();
}

TEST_F(SetupTest, FailureHalfwayIsUndone) {
  Both(absl::StrCat(kTable, "CREATE TABLE bare (v int)"));
  // The last free slots go after the checks, while the publication is being made.
  source.Sql(R"(
      CREATE FUNCTION fill() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
          PERFORM pg_create_physical_replication_slot('filler' || g, false, true)
          FROM generate_series(1, current_setting('max_replication_slots')::int) g;
      END $$;
      CREATE EVENT TRIGGER fill ON ddl_command_end WHEN TAG IN ('CREATE PUBLICATION')
          EXECUTE FUNCTION fill();
      ALTER EVENT TRIGGER fill ENABLE ALWAYS)");
  EXPECT_THAT(Refused({"--keyless=full", kNoDdl}),
              Names("created publication", "max_replication_slots"));
  EXPECT_EQ(source.Sql("SELECT relreplident FROM pg_class WHERE relname = 'bare'"), "d");
}

TEST_F(SetupTest, OfTwoFirstStartsAtOnceOneSetsUp) {
  Both(kTable);
  const auto one = Start({kNoCopy});
  const auto other = Start({kNoCopy});
  WaitUntil("one to give up", [&] { return one->HasEnded() || other->HasEnded(); });
  EXPECT_THAT((one->HasEnded() ? one : other)->Wait(1), Names("another pgbarge process"));
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilApplied(one->HasEnded() ? *other : *one);
  ExpectEqual();
}

TEST_F(SetupTest, InterruptedFirstStartIsUndone) {
  Both(kTable);
  pg::Connection writer = source.Connect();
  StartBehindAWriter(writer)->Signal(SIGINT, 0);
  EXPECT_EQ(Traces(), "");
}

TEST_F(SetupTest, KilledFirstStartResumes) {
  Both(kTable);
  pg::Connection writer = source.Connect();
  StartBehindAWriter(writer)->Signal(SIGKILL, 128 + SIGKILL);
  Must(writer.Run("COMMIT"));
  CatchUp();
  source.Sql("INSERT INTO t VALUES (1)");
  CatchUp();
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT owns_publication, owns_slot FROM pgbarge.replications"), "t|t");
}

TEST_F(SetupTest, AdoptsASlotAndPublicationAndRemembersThem) {
  Both(absl::StrCat(kTable, "CREATE TABLE unpublished (v int)"));
  source.Sql(R"(CREATE PUBLICATION "It's ""ours"", all" FOR TABLE t;
                SELECT pg_create_logical_replication_slot('old', 'pgoutput');
                INSERT INTO t VALUES (1))");
  EXPECT_THAT(Refused({"--slot=old"}), Names("publication \"old\" does not"));
  EXPECT_THAT(Refused({"--publication=it's \"ours\", all"}), Names("letter case"));
  CatchUp({kNoCopy, "--slot=old", "--publication=It's \"ours\", all"});
  source.Sql("INSERT INTO t VALUES (2)");
  Program({"replicate", "--slot=old", "--endpos=NOW"},
          {"PGBARGE_SOURCE=" + source.Uri(), "PGBARGE_TARGET=" + target.Uri()})
      .Wait(0);
  ExpectEqual();
  EXPECT_THAT(CatchUp({"--slot=old", "--publication=other"}, 1), Names("not \"other\""));
}

TEST_F(SetupTest, PublicationYoungerThanTheSlotIsNotSkipped) {
  Both(kTable);
  source.Sql(R"(SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput');
                INSERT INTO t VALUES (1); CREATE PUBLICATION pgbarge FOR TABLE t;
                INSERT INTO t VALUES (2))");
  EXPECT_THAT(CatchUp({kNoCopy}, 1), Names("publication", "older than the slot"));
  EXPECT_EQ(target.Sql("TABLE t"), "");
}

TEST_F(SetupTest, SlotOfAnotherKindIsRefused) {
  Both(kTable);
  source.Sql(R"(CREATE PUBLICATION pgbarge FOR TABLE t;
                SELECT pg_create_logical_replication_slot('decoding', 'test_decoding');
                SELECT pg_create_logical_replication_slot('prepared', 'pgoutput', false, true))");
  EXPECT_THAT(Refused({"--slot=decoding", "--publication=pgbarge"}), Names("pgoutput"));
  EXPECT_THAT(Refused({"--slot=prepared", "--publication=pgbarge"}), Names("two_phase"));
}

TEST_F(SetupTest, NowCoversAsynchronousCommitsOnAReadOnlySource) {
  Attach(kTable);
  source.Sql("ALTER DATABASE " + source.name() + " SET default_transaction_read_only = on");
  source.Sql(R"(SET synchronous_commit = off; INSERT INTO t VALUES (1);
                BEGIN; INSERT INTO t VALUES (2))");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE t"), "1");
}

TEST_F(SetupTest, TableCreatedLaterGetsAReplicaIdentity) {
  Attach(kTable, {kNoDdl});
  source.Sql("CREATE TABLE newcomer (v int); INSERT INTO newcomer VALUES (1)");
  CatchUp();
  source.Sql("UPDATE newcomer SET v = 2");
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::setup_test
