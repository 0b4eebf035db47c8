// Tables that are altered on the target while pgbarge runs, in ways that make no write fail.
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::target_ddl_test {
namespace {

class TargetDdlTest : public ReplicationTest {
 protected:
  TargetDdlTest() { Attach("CREATE TABLE t (id int PRIMARY KEY, tag text)"); }

  // Returns once table `t` has been planned.
  std::unique_ptr<Program> FollowAndWrite(const Flags& flags = {}) {
    auto program = Follow(flags);
    source.Sql("INSERT INTO t VALUES (1, 'x')");
    WaitUntilApplied(*program);
    return program;
  }
};

TEST_F(TargetDdlTest, DroppedConstraintCostsNoMoreRows) {
  target.Sql("ALTER TABLE t ADD CONSTRAINT one_tag UNIQUE (tag)");
  const auto program = FollowAndWrite({"--on-conflict=skip"});
  source.Sql("INSERT INTO t VALUES (2, 'x')");
  WaitUntilApplied(*program);
  target.Sql("ALTER TABLE t DROP CONSTRAINT one_tag");
  source.Sql("INSERT INTO t VALUES (3, 'x')");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT id FROM t ORDER BY 1"), "1\n3");
  EXPECT_THAT(program->Output(), Names(R"("public.t" was altered on the target)"));
}

// Between the commits here, the target has no other writer, except for the one that alters it.
TEST_F(TargetDdlTest, IsNoticedAfterCommitsThatSparedTheCatalog) {
  const auto program = FollowAndWrite();
  pg::Connection earlier = target.Connect();
  for (const bool began_earlier : {false, true}) {
    const auto write = [&] {
      source.Sql("INSERT INTO t SELECT max(id) + 1 FROM t");
      WaitUntilApplied(*program);
    };
    Must(earlier.Run(began_earlier ? "BEGIN; SELECT pg_current_xact_id()" : "BEGIN"));
    for (int i = 0; i < 4; ++i) write();
    Must(earlier.Run("CREATE INDEX ON t (tag); COMMIT"));
    write();
    EXPECT_EQ(program->CountInOutput("was altered on the target"), began_earlier ? 2 : 1);
  }
}

TEST_F(TargetDdlTest, NewDeferrableConstraintIsEnforced) {
  const auto program = FollowAndWrite();
  target.Sql("ALTER TABLE t ADD CONSTRAINT one_tag UNIQUE (tag) DEFERRABLE");
  source.Sql("INSERT INTO t VALUES (2, 'x')");
  EXPECT_THAT(program->Wait(3), Names("insert_exists", "one_tag"));
}

TEST_F(TargetDdlTest, TriggerEnabledOnAPartitionSeesEveryChange) {
  target.Sql(R"(
      DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, tag text) PARTITION BY RANGE (id);
      CREATE TABLE leaf PARTITION OF t DEFAULT; CREATE TABLE seen (tag text);
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO seen VALUES (NEW.tag); RETURN NULL; END $$;
      CREATE TRIGGER note AFTER UPDATE ON leaf FOR EACH ROW EXECUTE FUNCTION note())");
  const auto program = FollowAndWrite();
  target.Sql("ALTER TABLE leaf ENABLE REPLICA TRIGGER note");
  source.Sql("BEGIN; UPDATE t SET tag = 'y'; UPDATE t SET tag = 'z'; COMMIT");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("TABLE seen"), "y\nz");
}

TEST_F(TargetDdlTest, MaintenanceIsNoAlteration) {
  const auto program = FollowAndWrite();
  target.Sql("VACUUM (FREEZE, ANALYZE) t");
  source.Sql("TRUNCATE t; INSERT INTO t VALUES (2, 'x')");
  WaitUntilApplied(*program);
  EXPECT_THAT(program->Output(), ::testing::Not(Names("altered")));
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::target_ddl_test
