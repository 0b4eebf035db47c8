// pgbarge drop: all that pgbarge made goes, and nothing else.
#include <fstream>

#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::drop_test {
namespace {

constexpr const char* kIdentities =
    "SELECT relname, relreplident FROM pg_class WHERE relnamespace = 'public'::regnamespace "
    "AND relkind = 'r' ORDER BY 1";

class DropTest : public ReplicationTest {
 protected:
  DropTest() { Both("CREATE TABLE t (id int PRIMARY KEY)"); }
};

TEST_F(DropTest, RemovesWhatWasMadeAndKeepsTheRows) {
  Both(R"(CREATE TABLE bare (v int); CREATE TABLE full_before (v int);
          ALTER TABLE full_before REPLICA IDENTITY FULL;
          CREATE TABLE told_not_to (id int PRIMARY KEY);
          ALTER TABLE told_not_to REPLICA IDENTITY NOTHING)");
  const std::string identities = source.Sql(kIdentities);
  Attach("", {"--keyless=full"});
  source.Sql("INSERT INTO t VALUES (1)");
  CatchUp();
  EXPECT_THAT(Command("drop"), Names("dropped slot", "dropped publication", "public.bare"));
  EXPECT_EQ(Traces(), "");
  EXPECT_EQ(source.Sql(kIdentities), identities);
  EXPECT_EQ(target.Digest(), source.Digest());

  EXPECT_THAT(Command("drop"), Names("has no slot", "has no replication"));
  Attach("", {"--keyless=full"});
}

TEST_F(DropTest, KeepsAPublicationThatItDidNotMake) {
  source.Sql("CREATE PUBLICATION pgbarge FOR TABLE t");
  Attach();
  EXPECT_THAT(Command("drop"), Names("kept publication"));
  EXPECT_EQ(Traces(), "publication pgbarge");
}

TEST_F(DropTest, IsRefusedWhileItReplicates) {
  Attach();
  const auto program = Follow();
  EXPECT_THAT(Command("drop", {}, 1), Names("another pgbarge process"));
  EXPECT_THAT(Command("drop", {"--target-only"}, 1), Names("another pgbarge process"));
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(DropTest, EitherEndAloneCanBeFreed) {
  Attach();
  EXPECT_THAT(Command("drop", {"--target", target.Uri() + "_absent"}, 1), Names("--target="));
  Program({"drop", "--source", source.Uri()}).Wait(0);
  EXPECT_EQ(Traces(), "schema");
  Program({"drop", "--target-only", "--target", target.Uri()}).Wait(0);
  EXPECT_EQ(Traces(), "");
}

TEST_F(DropTest, AMistypedSlotNamesThoseThatThereAre) {
  CatchUp();
  EXPECT_THAT(Command("drop", {"--slot=pgbrage"}), Names("kept slot \"pgbarge\""));
}

TEST_F(DropTest, WrongTargetCostsNoSlot) {
  Attach();
  const Database trial(TargetCluster());
  EXPECT_THAT(Command("drop", {"--target", trial.Uri()}, 1), Names("may be another target's"));
  CatchUp();
}

TEST_F(DropTest, SlotNameThatAnotherDatabaseHasTakenIsLeftAlone) {
  Attach();
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  Database other(SourceCluster());
  other.Sql("SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput')");
  EXPECT_THAT(Command("drop"), Names("kept slot"));
  EXPECT_EQ(Traces(), "slot pgbarge");
}

TEST_F(DropTest, FailureHalfwaySaysWhatIsDone) {
  Attach();
  source.Sql("CREATE ROLE stranger LOGIN REPLICATION PASSWORD 'x'");
  EXPECT_THAT(Command("drop", {"--source", source.Uri() + "?user=stranger&password=x"}, 1),
              Names("must be owner", "So far: dropped slot", "Run drop again"));
}

TEST_F(DropTest, TakesTheFlagFileOfReplicate) {
  const std::string path = source.cluster().directory() + "/flags";
  std::ofstream(path) << "--slot=mine\r\n--tables=t\r\n--copy-data=false\r\n";
  CatchUp({"--flagfile", path});
  Command("drop", {"--flagfile", path});
  EXPECT_EQ(Traces(), "");
}

TEST_F(DropTest, SparesAnotherSourceOfTheSameTarget) {
  Database second(SourceCluster());
  const Flags of_second = {"--source", second.Uri(), "--slot=second"};
  second.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  // Both create schema pgbarge at once.
  const auto program = Start(With(of_second, {kNoCopy}));
  Attach();
  program->WaitForOutput("replicating slot");
  source.Sql("INSERT INTO t VALUES (1)");
  CatchUp();
  Command("drop");
  second.Sql("INSERT INTO t VALUES (2)");
  target.WaitForRow("SELECT FROM t HAVING sum(id) = 3");
  EXPECT_EQ(target.Sql("SELECT slot FROM pgbarge.progress"), "second");
  EXPECT_THAT(program->Output(), ::testing::Not(Names("reconnecting")));
}

TEST_F(DropTest, PublicationThatTwoTargetsReadGoesWithTheLast) {
  Database second(TargetCluster());
  const Flags of_second = {"--target", second.Uri(), "--slot=second"};
  second.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  Attach();
  Attach("", With(of_second, {"--publication=pgbarge"}));
  EXPECT_THAT(Command("drop"), Names("which slot \"second\" reads too"));
  source.Sql("INSERT INTO t VALUES (1)");
  CatchUp(of_second);
  EXPECT_EQ(second.Sql("TABLE t"), "1");
  Command("drop", of_second);
  EXPECT_EQ(Traces(), "");
}

TEST_F(DropTest, IdentityThatAnotherPublicationNeedsStays) {
  Attach("CREATE TABLE bare (v int)", {"--keyless=full"});
  source.Sql("CREATE PUBLICATION other FOR TABLE bare");
  EXPECT_THAT(Command("drop"), Names("kept REPLICA IDENTITY FULL", "\"other\""));
  source.Sql("UPDATE bare SET v = 2");
}

using SharedPublicationTest = ReplicationTest;

TEST_F(SharedPublicationTest, StaysWhileASubscriptionMayReadIt) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  Database other(TargetCluster());
  other.Sql("CREATE TABLE t (id int PRIMARY KEY); CREATE SUBSCRIPTION s CONNECTION '" +
            source.Uri() + "' PUBLICATION pgbarge WITH (copy_data = false)");
  source.WaitForRow(
      "SELECT FROM pg_stat_replication WHERE application_name = 's' AND state = 'streaming'");
  EXPECT_THAT(Command("drop"), Names("kept publication", "slot \"s\" reads"));
  source.Sql("INSERT INTO t VALUES (1)");
  other.WaitForRow("TABLE t");

  other.Sql("ALTER SUBSCRIPTION s DISABLE");
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
  EXPECT_THAT(Command("drop"), Names("kept publication", "may read"));
  other.Sql("DROP SUBSCRIPTION s");
  Command("drop");
  EXPECT_EQ(Traces(), "");
}

}  // namespace
}  // namespace pgbarge::test::drop_test
