// pgbarge drop: all that pgbarge made goes, and nothing else.
#include "tests/link.h"

namespace pgbarge::test {
namespace {

constexpr const char* kIdentities =
    "SELECT relname, relreplident FROM pg_class WHERE relnamespace = 'public'::regnamespace "
    "AND relkind = 'r' ORDER BY 1";

class DropTest : public LinkTest {
 protected:
  DropTest() { Both("CREATE TABLE t (id int PRIMARY KEY)"); }
};

TEST_F(DropTest, RemovesWhatWasMadeAndKeepsTheRows) {
  Both(R"(CREATE TABLE bare (v int); CREATE TABLE full_before (v int);
          ALTER TABLE full_before REPLICA IDENTITY FULL;
          CREATE TABLE told_not_to (id int PRIMARY KEY); ALTER TABLE told_not_to REPLICA IDENTITY NOTHING)");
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
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(DropTest, EitherEndAloneCanBeFreed) {
  Attach();
  EXPECT_THAT(Command("drop", {"--target", target.Uri() + "_absent"}, 1), Names("--target="));
  Program({"drop", "--source", source.Uri()}).Wait(0);
  EXPECT_EQ(Traces(), "publication pgbargeschema");
  Program({"drop", "--target-only", "--target", target.Uri()}).Wait(0);
  EXPECT_EQ(Traces(), "publication pgbarge");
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

TEST_F(DropTest, WhatTwoReplicationsShareGoesWithTheLast) {
  Attach("CREATE TABLE bare (v int)", {"--keyless=full"});
  Attach("", {"--slot=second", "--publication=pgbarge"});
  EXPECT_THAT(Command("drop"),
              Names("which slot \"second\" reads too", "kept REPLICA IDENTITY FULL"));
  source.Sql("INSERT INTO bare VALUES (1); UPDATE bare SET v = 2");
  CatchUp({"--slot=second"});
  ExpectEqual();
  Command("drop", {"--slot=second"});
  EXPECT_EQ(Traces(), "");
  EXPECT_EQ(source.Sql(kIdentities), "bare|d\nt|d");
}

}  // namespace
}  // namespace pgbarge::test
