// The flags that rename, filter and share tables, from the copy to the cutover.
#include <csignal>

#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::mapping_test {
namespace {

using ::testing::Not;

class MappingTest : public ReplicationTest {
 protected:
  void SetUp() override {
    source.Sql(R"(
        CREATE TYPE mood AS ENUM ('calm', 'glad');
        CREATE TABLE users (id serial PRIMARY KEY, mood mood DEFAULT 'calm', password text NOT NULL DEFAULT 's3cret');
        CREATE TABLE orders (tenant int DEFAULT 7, id serial, buyer int REFERENCES users, n int DEFAULT 0, PRIMARY KEY (tenant, id));
        CREATE INDEX ON orders (buyer);
        CREATE VIEW totals AS SELECT users.id, sum(orders.n) FROM users JOIN orders ON buyer = users.id GROUP BY 1;
        INSERT INTO users (mood) SELECT 'calm' FROM generate_series(1, 10);
        INSERT INTO orders (tenant, buyer) SELECT 7 + id % 2, id FROM users)");
  }

  bool HasFilters() { return source.Connect().server_version() >= 150000; }

  // Only the first start is given `flags`. Ends with 12 users, and 12 orders of which 6 are tenant
  // 7's.
  void KillAndMigrate(const Flags& flags) {
    Command("check", flags);
    CatchUp(flags);
    auto program = Follow();
    source.Sql(
        R"(INSERT INTO users DEFAULT VALUES; INSERT INTO orders (tenant, buyer) VALUES (7, 11), (8, 11);
                  UPDATE orders SET n = n + 1; DELETE FROM orders WHERE buyer <= 2)");
    program->Signal(SIGKILL, 128 + SIGKILL);
    source.Sql(R"(
        ALTER TYPE mood ADD VALUE 'keen';
        ALTER TABLE users ADD age int DEFAULT 30 CHECK (age > 0);
        CREATE UNIQUE INDEX ON orders (tenant, buyer, id);
        CREATE TABLE notes (id serial PRIMARY KEY, author int REFERENCES users, mood mood, password text DEFAULT 's3cret');
        INSERT INTO users (mood) VALUES ('keen'); INSERT INTO notes (author, mood) VALUES (12, 'keen');
        INSERT INTO orders (tenant, buyer) VALUES (7, 12), (8, 12);
        UPDATE orders SET id = id + 100 WHERE buyer IN (3, 4); UPDATE users SET age = 31 WHERE id = 1)");
    CatchUp();
    Command("verify");
    EXPECT_EQ(target.Sql("SELECT * FROM pgbarge.conflicts"), "");
  }

  void CutOverThinned() {
    EXPECT_THAT(Command("cutover", {}, 1), Names("target_thinned"));
    Command("cutover", {"--accept-missing=target_thinned"});
  }

  std::string TargetColumns(const std::string& table) {
    return target.Sql(
        "SELECT string_agg(attname, ' ' ORDER BY attname) FROM pg_attribute WHERE attnum > 0 AND "
        "NOT attisdropped AND attrelid = '" +
        table + "'::regclass");
  }
};

TEST_F(MappingTest, RenamesASchema) {
  KillAndMigrate({"--rename-schema=public=billing"});
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"),
            "");
  EXPECT_EQ(target.Sql("SELECT * FROM billing.totals ORDER BY 1"),
            source.Sql("SELECT * FROM totals ORDER BY 1"));
  EXPECT_EQ(
      target.Sql("INSERT INTO billing.users DEFAULT VALUES RETURNING id, pg_typeof(mood), age"),
      "13|billing.mood|30");
  EXPECT_EQ(target.Sql("INSERT INTO billing.notes DEFAULT VALUES RETURNING id"), "2");
}

TEST_F(MappingTest, RenamesATable) {
  KillAndMigrate({"--rename-table=public.users=crm.people"});
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT * FROM totals ORDER BY 1"),
            source.Sql("SELECT * FROM totals ORDER BY 1"));
  EXPECT_EQ(target.Sql("SELECT DISTINCT confrelid::regclass FROM pg_constraint WHERE conrelid IN "
                       "('orders'::regclass, 'notes'::regclass) AND contype = 'f'"),
            "crm.people");
  EXPECT_EQ(target.Sql("INSERT INTO crm.people DEFAULT VALUES RETURNING id"), "13");
}

TEST_F(MappingTest, FiltersRows) {
  if (!HasFilters()) GTEST_SKIP();
  KillAndMigrate({"--where=orders: tenant = 7"});
  source.Sql("UPDATE orders SET tenant = 15 - tenant WHERE buyer IN (5, 6)");
  CutOverThinned();
  EXPECT_EQ(target.Sql("SELECT * FROM orders ORDER BY id"),
            source.Sql("SELECT * FROM orders WHERE tenant = 7 ORDER BY id"));
}

TEST_F(MappingTest, AFilterFollowsItsTableAndReachesOneThatComesUnderItLater) {
  if (!HasFilters()) GTEST_SKIP();
  source.Sql(
      "CREATE TABLE events (tenant int, id int, PRIMARY KEY (tenant, id)) PARTITION BY RANGE (id)");
  source.Sql("CREATE TABLE early PARTITION OF events DEFAULT");
  CatchUp({"--where=orders,events: tenant = 7"});
  source.Sql(R"(ALTER TABLE orders RENAME TO purchases; ALTER TABLE purchases ALTER n DROP DEFAULT;
      INSERT INTO purchases (tenant) VALUES (7), (8);
      CREATE TABLE late (LIKE events INCLUDING ALL); INSERT INTO late VALUES (7, 1), (8, 1);
      ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (0) TO (9); INSERT INTO events VALUES (7, 2), (8, 2))");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT tenant, count(*) FROM purchases GROUP BY 1"), "7|6");
  EXPECT_EQ(target.Sql("SELECT tenant, count(*) FROM events GROUP BY 1"), "7|2");
  EXPECT_THAT(Command("resync", {}, 1), Names("purchases", "no longer match"));
  CatchUp();
}

TEST_F(MappingTest, LeavesOutColumns) {
  if (!HasFilters()) GTEST_SKIP();
  KillAndMigrate({"--exclude-columns=*.password"});
  source.Sql("ALTER TABLE users RENAME password TO word; UPDATE users SET age = 32");
  EXPECT_THAT(Command("cutover", {"--accept-missing=target_thinned"}, 1),
              Names("column_not_published"));
  Command("cutover", {"--accept-missing=target_thinned,column_not_published"});
  EXPECT_EQ(TargetColumns("users"), "age id mood");
  EXPECT_EQ(TargetColumns("notes"), "author id mood");
  EXPECT_EQ(target.Sql("SELECT count(*) FROM users WHERE age = 32"), "12");
}

TEST_F(MappingTest, LeavesOutData) {
  KillAndMigrate({"--exclude-table-data=orders"});
  CutOverThinned();
  EXPECT_EQ(target.Sql("SELECT (SELECT count(*) FROM orders), count(*) FROM users"), "0|12");
}

TEST_F(MappingTest, SharesTablesWithAnotherSource) {
  Database other(SourceCluster());
  other.Sql(
      "CREATE TYPE mood AS ENUM ('calm', 'glad'); CREATE TABLE users (id serial PRIMARY KEY, mood "
      "mood DEFAULT 'calm', password text NOT NULL DEFAULT 's3cret'); INSERT INTO users (mood) "
      "VALUES ('glad')");
  const Flags second = {"--source", other.Uri(), "--target", target.Uri(), "--slot=second"};
  Program(With({"replicate", "--endpos=now", "--shared-by=site=2"}, second)).Wait(0);
  KillAndMigrate({"--shared-by=site=1"});
  EXPECT_EQ(target.Sql("SELECT site, count(*) FROM users GROUP BY 1 ORDER BY 1"), "1|12\n2|1");

  other.Sql("TRUNCATE users; INSERT INTO users (id) VALUES (1), (2)");
  Program(With({"replicate", "--endpos=now"}, second)).Wait(0);
  target.Sql("UPDATE users SET password = 'wrong' WHERE id = 1");
  Command("verify", {"--repair"});
  Command("recopy", {"--tables=users"});
  CatchUp();
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT site, count(*), max(password) FROM users GROUP BY 1 ORDER BY 1"),
            "1|12|s3cret\n2|2|wrong");
}

// The row with site 2 stands for another source's.
class OthersRowTest : public ReplicationTest {
 protected:
  void SetUp() override {
    source.Sql("CREATE TABLE t (site int, id int, v text UNIQUE, PRIMARY KEY (site, id))");
    CatchUp({"--shared-by=t: site=1"});
    target.Sql("INSERT INTO t VALUES (2, 1, 'theirs')");
  }
  void TearDown() override {
    EXPECT_EQ(target.Sql("SELECT * FROM t WHERE site = 2"), "2|1|theirs");
  }
};

TEST_F(OthersRowTest, IsNotCutByANewType) {
  source.Sql("ALTER TABLE t ALTER v TYPE varchar(9)");
  CatchUp();
  source.Sql("ALTER TABLE t ALTER v TYPE varchar(3)");
  EXPECT_THAT(CatchUp({}, 1), Names("another source's values"));
}

TEST_F(OthersRowTest, IsNotOverwritten) {
  source.Sql("INSERT INTO t VALUES (1, 1, 'theirs')");
  CatchUp({"--on-conflict=overwrite"}, 3);
}

TEST_F(OthersRowTest, IsNotReachedThroughARowThatWasSkipped) {
  source.Sql("INSERT INTO t VALUES (2, 1, 'ours')");
  const std::string stop = CatchUp({}, 1);
  const size_t lsn = stop.find("--lsn=");
  Program(
      {"skip", "--target", target.Uri(), stop.substr(lsn, stop.find_first_of(" \n", lsn) - lsn)})
      .Wait(0);
  EXPECT_THAT(Command("recopy", {"--tables=t"}, 1), Names("whose site is not 1"));
  source.Sql("DELETE FROM t");
  EXPECT_THAT(CatchUp({}, 1), Names("--shared-by"));
}

TEST_F(OthersRowTest, StaysApartThroughARename) {
  source.Sql("ALTER TABLE t RENAME TO u; TRUNCATE u");
  EXPECT_THAT(CatchUp({}, 1), Names("matches both names"));
  CatchUp({"--reselect", "--shared-by=t,u: site=1"});
  target.Sql("ALTER TABLE u RENAME TO t");
}

TEST_F(MappingTest, StopsAtATruncateOfATableThatAnotherSlotFeeds) {
  Database other(SourceCluster());
  other.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  Attach("CREATE TABLE t (id int PRIMARY KEY)", {"--tables=t"});
  const Flags second = {"replicate", "--endpos=now", kNoCopy,      "--source",
                        other.Uri(), "--target",     target.Uri(), "--slot=second"};
  Program(second).Wait(0);
  other.Sql("INSERT INTO t VALUES (1)");
  Program(second).Wait(0);
  source.Sql("TRUNCATE t");
  EXPECT_THAT(CatchUp({}, 1), Names("second", "--shared-by"));
  EXPECT_EQ(target.Sql("TABLE t"), "1");
}

TEST_F(MappingTest, ReselectsTablesAndRows) {
  if (!HasFilters()) GTEST_SKIP();
  source.Sql(
      "CREATE TABLE goes (id int PRIMARY KEY); CREATE TABLE comes (id int PRIMARY KEY); INSERT "
      "INTO goes VALUES (1); INSERT INTO comes VALUES (1)");
  KillAndMigrate({"--exclude-tables=comes", "--where=orders: tenant = 7"});
  const Flags changed = {"--exclude-tables=goes", "--where=orders: tenant = 8"};
  EXPECT_THAT(CatchUp(changed, 1), Names("--reselect"));
  Follow(With({"--reselect"}, changed))->Signal(SIGKILL, 128 + SIGKILL);
  source.Sql(
      "DELETE FROM goes; INSERT INTO comes VALUES (2); ALTER TABLE comes ADD n int; UPDATE orders "
      "SET n = 5");
  CatchUp();
  CutOverThinned();
  EXPECT_EQ(target.Sql("SELECT * FROM orders ORDER BY id"),
            source.Sql("SELECT * FROM orders WHERE tenant = 8 ORDER BY id"));
  EXPECT_EQ(target.Sql("SELECT (TABLE goes), count(*), count(n) FROM comes"), "1|2|0");
}

TEST_F(MappingTest, RefusesWhatWouldDoHarm) {
  EXPECT_THAT(Command("check", {"--json", "--rename-table=public.users=public.orders"}, 1),
              Names("name_taken"));
  EXPECT_THAT(Command("check", {"--json", "--shared-by=orders: tenant=7"}, 1),
              Names("rows_not_in_share"));
  CatchUp({"--where=orders: n = 0"}, 1);
  CatchUp({"--where=orders: true); DROP VIEW totals; --"}, 2);
  CatchUp({"--exclude-columns=public.users.id"}, 1);
  CatchUp({"--exclude-columns=*.pasword"}, 1);
  EXPECT_EQ(source.Sql("UPDATE orders SET n = 1; SELECT count(*) FROM totals"), "10");
  EXPECT_EQ(Traces(), "");
}

TEST(ReverseTest, InvertsRenames) {
  const auto cluster = NewTargetCluster({{"wal_level", "logical"}});
  Replication pair(SourceCluster(), *cluster);
  pair.source.Sql(
      "CREATE TABLE users (id serial PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)");
  pair.CatchUp({"--rename-schema=public=billing", "--rename-table=public.users=crm.people"});
  pair.Command("cutover", {"--reverse"});
  pair.target.Sql("INSERT INTO crm.people DEFAULT VALUES; INSERT INTO billing.t VALUES (2)");
  Program(
      {"replicate", "--endpos=now", "--source", pair.target.Uri(), "--target", pair.source.Uri()})
      .Wait(0);
  EXPECT_EQ(pair.source.Sql("SELECT * FROM users, t"), "1|2");
}

TEST_F(MappingTest, RefusesToReverseAShare) {
  CatchUp({"--shared-by=site=1"});
  EXPECT_THAT(Command("cutover", {"--reverse", "--json"}, 1), Names("not_reversible"));
  EXPECT_THAT(source.Sql("SELECT nspname FROM pg_namespace"), Not(Names("pgbarge_fence")));
}

}  // namespace
}  // namespace pgbarge::test::mapping_test
