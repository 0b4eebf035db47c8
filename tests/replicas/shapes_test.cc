// Targets whose tables are partitioned otherwise than the source's, or have other columns.
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::shapes_test {
namespace {

class ShapesTest : public ReplicationTest {
 protected:
  void SetUp() override {
    source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
                  CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
                  CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c'))");
  }

  void ExpectToFollow(const std::string& table, const Flags& flags) {
    CatchUp(flags);
    source.Sql(
        "UPDATE t SET id = 12 WHERE id = 1; INSERT INTO t VALUES (3, 'd'); UPDATE t SET v = 'e' "
        "WHERE id = 2");
    CatchUp();
    Command("verify");
    const std::string rows = "SELECT * FROM " + table + " ORDER BY id";
    EXPECT_EQ(target.Sql(rows), source.Sql(rows));
  }

  static constexpr const char* kViaRoot =
      "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)";
};

TEST_F(ShapesTest, OnePartitionGoesIntoAPlainTable) {
  target.Sql("CREATE TABLE low (id int PRIMARY KEY, v text)");
  ExpectToFollow("low", {"--tables=low"});
}

TEST_F(ShapesTest, APartitionedTableGoesIntoAPlainOne) {
  source.Sql(kViaRoot);
  target.Sql("CREATE TABLE t (id int PRIMARY KEY, v text)");
  ExpectToFollow("t", {"--publication=p"});
}

TEST_F(ShapesTest, APartitionedTableGoesIntoOtherPartitions) {
  source.Sql(kViaRoot);
  target.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
                CREATE TABLE two PARTITION OF t FOR VALUES IN (2); CREATE TABLE rest PARTITION OF t DEFAULT)");
  ExpectToFollow("t", {"--publication=p"});
}

TEST_F(ShapesTest, AColumnThatAPublicationHidesIsNotCreated) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP();
  source.Sql(R"(CREATE TABLE u (id int PRIMARY KEY, word text NOT NULL, pin int DEFAULT 1);
                INSERT INTO u VALUES (1, 'x'); CREATE PUBLICATION p FOR TABLE u (id))");
  CatchUp({"--publication=p"});
  EXPECT_EQ(target.Sql("SELECT to_jsonb(u) FROM u"), R"({"id": 1})");
}

}  // namespace
}  // namespace pgbarge::test::shapes_test
