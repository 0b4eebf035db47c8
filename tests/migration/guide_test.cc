// The migration guide, without a superuser. Its SQL is read from the page.
#include <fstream>

#include "absl/strings/match.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::guide_test {
namespace {

class GuideTest : public ::testing::Test {
 protected:
  // Runs the block of SQL that starts with `heading`.
  static void Follow(const std::string& heading, sandbox::Cluster& cluster,
                     const std::string& database = "postgres") {
    std::ifstream page("docs/migration.md");
    std::string line;
    while (std::getline(page, line) && !absl::StartsWith(line, heading)) {
    }
    pg::Connection administrator = Open(cluster, database);
    int count = 0;
    for (std::string statement; std::getline(page, line) && line != "```";) {
      statement += line + "\n";
      if (!absl::EndsWith(line, ";")) continue;
      const bool is_grantable =
          !absl::StrContains(line, "ON PARAMETER") || administrator.server_version() >= 150000;
      Must(administrator.Run(is_grantable ? statement : "ALTER ROLE mover SUPERUSER"));
      statement.clear();
      ++count;
    }
    EXPECT_GT(count, 0) << heading;
  }

  static pg::Connection Open(const sandbox::Cluster& cluster, const std::string& database) {
    return Must(pg::Connection::Open({.connection_string = cluster.Uri(database)}));
  }

  // As the application, whose session obeys a fence.
  static absl::StatusOr<pg::Result> Sell(const sandbox::Cluster& cluster) {
    return Must(pg::Connection::OpenBare({.connection_string = cluster.Uri("shop")}))
        .Execute("SET ROLE app; INSERT INTO sales.orders DEFAULT VALUES RETURNING id");
  }

  static Flags Command(const std::string& command, const sandbox::Cluster& from,
                       const sandbox::Cluster& to) {
    const std::string login = "?user=mover&password=change-me";
    return {command, "--source", from.Uri("shop") + login, "--target", to.Uri("shop") + login};
  }
};

TEST_F(GuideTest, LeadsThereAndBack) {
  const auto old_one = NewSourceCluster();
  const auto new_one = NewTargetCluster({{"wal_level", "logical"}});
  for (const auto* cluster : {old_one.get(), new_one.get()}) {
    Must(Open(*cluster, "postgres").Run("CREATE ROLE app_owner; CREATE ROLE app"));
  }
  Must(Open(*old_one, "postgres").Run("CREATE DATABASE shop OWNER app_owner"));
  Must(Open(*old_one, "shop")
           .Run(R"(SET ROLE app_owner; CREATE EXTENSION citext; CREATE SCHEMA sales;
      CREATE TABLE public.customer (name citext PRIMARY KEY);
      CREATE TABLE sales.orders (id serial PRIMARY KEY, customer citext REFERENCES customer);
      CREATE MATERIALIZED VIEW sales.total AS SELECT count(*) FROM sales.orders;
      GRANT USAGE ON SCHEMA sales TO app; GRANT SELECT, INSERT ON sales.orders TO app;
      GRANT USAGE ON sales.orders_id_seq TO app)"));
  Must(Sell(*old_one));

  Follow("-- On old:", *old_one);
  Follow("-- On new:", *new_one);
  pg::Connection administrator = Open(*old_one, "postgres");
  Must(administrator.Run(administrator.server_version() < 150000
                             ? "ALTER ROLE mover SUPERUSER"
                             : "GRANT SET ON PARAMETER session_replication_role TO mover"));
  Program(Command("check", *old_one, *new_one)).Wait(0);
  Program replicate(Command("replicate", *old_one, *new_one));
  replicate.WaitForOutput("replicating slot");
  Must(Sell(*old_one));
  Program(Command("verify", *old_one, *new_one)).Wait(0);

  Program(Command("cutover", *old_one, *new_one)).Wait(0);
  EXPECT_FALSE(Sell(*old_one).ok());
  Follow("-- To lift the fence", *old_one, "shop");
  const int64_t last = Must(Sell(*old_one)).front().Int(0);

  Program(With(Command("cutover", *old_one, *new_one), {"--reverse"})).Wait(0);
  replicate.Wait(0);
  EXPECT_EQ(Must(Sell(*new_one)).front().Int(0), last + 1);
  EXPECT_FALSE(Sell(*old_one).ok());

  Program(Command("cutover", *new_one, *old_one)).Wait(0);
  EXPECT_FALSE(Sell(*new_one).ok());
  Program(Command("verify", *new_one, *old_one)).Wait(0);
  EXPECT_EQ(Must(Sell(*old_one)).front().Int(0), last + 2);

  Program(Command("drop", *old_one, *new_one)).Wait(0);
  Program(Command("drop", *new_one, *old_one)).Wait(0);
  for (const auto* cluster : {old_one.get(), new_one.get()}) {
    EXPECT_TRUE(Must(Open(*cluster, "shop").Execute(R"(
        SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication
        UNION ALL SELECT FROM pg_namespace WHERE nspname = 'pgbarge')"))
                    .empty());
  }
}

}  // namespace
}  // namespace pgbarge::test::guide_test
