// What the user wrote means on the target what it meant on the source, and every value arrives.
#include <cstdlib>

#include "tests/harness/replication_fixture.h"
#include "tests/harness/scratch_test_base.h"

namespace pgbarge::test::meaning_test {
namespace {

void ExpectSame(Replication& link, const std::string& query) {
  EXPECT_EQ(link.target.Sql(query), link.source.Sql(query)) << query;
}

using MeaningTest = ReplicationTest;

TEST_F(MeaningTest, AValueWhoseTypeRefusesItsBinaryFormArrives) {
  source.Sql(R"(CREATE TABLE search (id int PRIMARY KEY, one tsquery, many tsquery[]);
                INSERT INTO search VALUES (1, '', NULL))");
  CatchUp();
  ExpectEqual();
  for (const char* change :
       {"INSERT INTO search VALUES (2, '', NULL)",
        "INSERT INTO search SELECT g, 'a', '{\"\"}' FROM generate_series(3, 99) g",
        "UPDATE search SET one = ''"}) {
    source.Sql(change);
    CatchUp();
    ExpectEqual();
  }
  Command("verify");
}

TEST_F(MeaningTest, AViewKeepsItsOperator) {
  source.Sql(
      R"(CREATE TABLE t (id int PRIMARY KEY, tags int[]); INSERT INTO t VALUES (1, '{1,NULL}');
                CREATE VIEW tagged AS SELECT id FROM t WHERE tags @> '{1}'::int[];
                CREATE EXTENSION intarray)");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE tagged"), "1");
}

TEST_F(MeaningTest, ALineInALiteralIsNotSql) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY,
                                hint text DEFAULT E'Rules:\n    NOT NULL hint\nEnd'))");
  CatchUp();
  ExpectSame(*this, "INSERT INTO t VALUES (1, DEFAULT), (2, NULL) RETURNING hint");
}

TEST_F(MeaningTest, AnExpressionRunsUnderTheSourcesDateStyle) {
  source.SetDefault("DateStyle = German");
  source.Sql(R"(SET DateStyle = German;
                CREATE TABLE t (day date PRIMARY KEY CHECK (day::text LIKE '__.__.____'));
                INSERT INTO t VALUES ('2020-02-01'))");
  CatchUp();
  source.Sql("INSERT INTO t VALUES ('2020-04-03')");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE t ORDER BY 1"), "2020-02-01\n2020-04-03");
}

// Both servers count in the currency of a locale that the test compiles.
class MoneyTest : public ScratchTest, public ::testing::WithParamInterface<std::string> {
 protected:
  MoneyTest() {
    Program("/usr/bin/localedef", {"-i", GetParam(), "-f", "UTF-8", scratch_ + "/" + locale_}, {},
            -1)
        .Wait(0);
    // The servers inherit it. No other thread runs yet.
    setenv("LOCPATH", scratch_.c_str(), 1);
    source_cluster_ = NewSourceCluster({{"lc_monetary", locale_}});
    target_cluster_ = NewTargetCluster({{"lc_monetary", locale_}});
    unsetenv("LOCPATH");
  }

  const std::string locale_ = GetParam() + ".UTF-8";
  std::unique_ptr<sandbox::Cluster> source_cluster_;
  std::unique_ptr<sandbox::Cluster> target_cluster_;
};

TEST_P(MoneyTest, KeepsItsAmount) {
  Replication link(*source_cluster_, *target_cluster_);
  link.Both("RESET lc_monetary");
  link.source.Sql(R"(
      CREATE TABLE fare (id int PRIMARY KEY, price money DEFAULT '10,50' CHECK (price >= '0'),
                         amount numeric CHECK (amount = price::numeric));
      CREATE TABLE forces_text (r regclass PRIMARY KEY, price money);
      INSERT INTO fare VALUES (1, 500, 500); INSERT INTO forces_text VALUES ('pg_class', 1234);
      CREATE MATERIALIZED VIEW takings AS SELECT sum(price::numeric) FROM fare)");
  link.CatchUp();
  link.source.Sql("INSERT INTO fare VALUES (2, 1234, 1234); REFRESH MATERIALIZED VIEW takings");
  link.CatchUp();
  link.Command("verify");
  for (const char* query :
       {"TABLE fare ORDER BY id", "TABLE forces_text",
        "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 'fare'::regclass"}) {
    ExpectSame(link, query);
  }
  link.Command("cutover");
  ExpectSame(link, "TABLE takings");
}

INSTANTIATE_TEST_SUITE_P(, MoneyTest, ::testing::Values("de_DE", "ja_JP"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace pgbarge::test::meaning_test
