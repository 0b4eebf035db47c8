// Without a superuser. The grants are read from the manual, so that the two cannot drift apart.
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::privilege_test {
namespace {

// The lines after `heading`, up to the end of its block of SQL.
std::vector<std::string> DocumentedGrants(const std::string& heading) {
  std::ifstream page("docs/privileges.md");
  std::vector<std::string> grants;
  std::string line;
  while (std::getline(page, line) && line != heading) {
  }
  while (std::getline(page, line) && line != "```") grants.push_back(line);
  EXPECT_GT(grants.size(), 1);
  return grants;
}

class PrivilegeTest : public ReplicationTest {
 protected:
  PrivilegeTest() {
    for (Database* side : {&source, &target}) {
      side->Sql(Named(*side, R"(
          CREATE ROLE app_owner; REVOKE ALL ON DATABASE shop FROM PUBLIC;
          CREATE SCHEMA sales AUTHORIZATION app_owner; SET ROLE app_owner;
          CREATE TABLE sales.t (id int PRIMARY KEY, tag int UNIQUE DEFERRABLE);
          CREATE TABLE sales.bare (v int); RESET ROLE)"));
    }
  }

  // Roles outlive a database, so each test has its own.
  std::string Named(const Database& side, const std::string& text) const {
    return absl::StrReplaceAll(text, {{"shop", side.name()},
                                      {"app_owner", "owner_" + source.name()},
                                      {"mover", "mover_" + source.name()}});
  }

  // All that the manual lists, but for the lines with `omitted` in them. Returns those.
  std::string Grant(Database& side, const std::string& omitted = "nothing") {
    std::string left_out;
    for (std::string line :
         DocumentedGrants(&side == &source ? "-- On the source:" : "-- On the target:")) {
      if (absl::StrContains(line, "ON PARAMETER") && side.Connect().server_version() < 150000) {
        line = "ALTER ROLE mover SUPERUSER;";
      }
      if (absl::StrContains(line, omitted)) {
        left_out += Named(side, line);
      } else {
        side.Sql(Named(side, line));
      }
    }
    return left_out;
  }

  Flags AsMover(const Flags& flags = {}) const {
    const std::string login = Named(source, "?user=mover&password=change-me");
    return With({"--source", source.Uri() + login, "--target", target.Uri() + login}, flags);
  }

  bool TargetNeedsASuperuser() const { return target.Connect().server_version() < 150000; }

  const Flags first_start_ = {kNoCopy, "--keyless=full"};
};

TEST_F(PrivilegeTest, DocumentedGrantsSufficeFromCheckToDrop) {
  Grant(source);
  Grant(target);
  Command("check", AsMover(first_start_));
  CatchUp(AsMover(first_start_));
  source.Sql(R"(INSERT INTO sales.bare VALUES (1); TRUNCATE sales.bare;
      DO $$ BEGIN FOR i IN 1..20000 LOOP
          INSERT INTO sales.t VALUES (i, i); INSERT INTO sales.bare VALUES (i); COMMIT;
      END LOOP; END $$;
      UPDATE sales.t SET tag = tag + 1; DELETE FROM sales.bare WHERE v < 9)");
  EXPECT_THAT(CatchUp(AsMover({"--catch-up-lag=64kB"})), Names("through SQL decoding"));
  ExpectEqual();
  // After a restart, it reads part of the WAL again.
  source.Restart(StopMode::kCrash);
  CatchUp(AsMover());
  Command("drop", AsMover());
  EXPECT_EQ(Traces(), "");
}

struct Omission {
  const char* name;
  bool on_source;
  const char* grant;
  const char* message;
};

class OmissionTest : public PrivilegeTest, public ::testing::WithParamInterface<Omission> {};

TEST_P(OmissionTest, IsNamedWithItsGrant) {
  const Omission& omission = GetParam();
  if (!omission.on_source && TargetNeedsASuperuser()) GTEST_SKIP() << "a superuser lacks nothing";
  Database& side = omission.on_source ? source : target;
  Grant(omission.on_source ? target : source);
  const std::string left_out = Grant(side, omission.grant);
  const auto names_it = Names(Named(side, omission.message));
  EXPECT_THAT(Command("check", AsMover(first_start_), 1), names_it);
  EXPECT_THAT(CatchUp(AsMover(first_start_), 1), names_it);
  EXPECT_EQ(Traces(), "");
  side.Sql(left_out);
  CatchUp(AsMover(first_start_));
}

INSTANTIATE_TEST_SUITE_P(
    , OmissionTest,
    ::testing::Values(
        Omission{"Replication", true, "REPLICATION", "ALTER ROLE mover REPLICATION;"},
        Omission{"Publication", true, "GRANT CREATE", "GRANT CREATE ON DATABASE shop TO mover;"},
        Omission{"Ownership", true, "app_owner", "GRANT app_owner TO mover;"},
        Omission{"ReplicaRole", false, "PARAMETER",
                 "GRANT SET ON PARAMETER session_replication_role"},
        Omission{"State", false, "GRANT CREATE", "GRANT CREATE ON DATABASE shop TO mover;"},
        Omission{"Temporary", false, "TEMPORARY", "GRANT TEMPORARY ON DATABASE shop TO mover;"},
        Omission{"Schema", false, "USAGE", "GRANT USAGE ON SCHEMA sales TO mover;"},
        Omission{"Tables", false, "ALL TABLES",
                 "GRANT SELECT, INSERT, UPDATE, DELETE ON sales.t TO"}),
    [](const auto& info) { return info.param.name; });

class RevokedTest : public PrivilegeTest {
 protected:
  void SetUp() override {
    if (TargetNeedsASuperuser()) GTEST_SKIP() << "a superuser lacks nothing";
    Grant(source);
    Grant(target);
    CatchUp(AsMover(first_start_));
  }

  // No policy on conflicts may pass over the change.
  void ExpectStopAndResume(const std::string& harm, const std::string& message,
                           const std::string& cure) {
    const auto program = Follow(AsMover({"--on-conflict=skip"}));
    source.Sql("INSERT INTO sales.t VALUES (1, 1)");
    WaitUntilApplied(*program);
    target.Sql(Named(target, harm));
    source.Sql("UPDATE sales.t SET tag = 2");
    EXPECT_THAT(program->Wait(1), Names(message, "sales.t", "HINT"));
    EXPECT_THAT(CatchUp(AsMover(), 1), Names(Named(target, cure)));
    target.Sql(Named(target, cure));
    CatchUp(AsMover());
    ExpectEqual();
  }
};

TEST_F(RevokedTest, PrivilegeStopsIt) {
  ExpectStopAndResume("REVOKE UPDATE ON sales.t FROM mover", "permission denied",
                      "GRANT UPDATE ON sales.t TO mover;");
}

TEST_F(RevokedTest, RowLevelSecurityStopsIt) {
  ExpectStopAndResume("ALTER TABLE sales.t ENABLE ROW LEVEL SECURITY", "row-level security",
                      "ALTER ROLE mover BYPASSRLS;");
}

}  // namespace
}  // namespace pgbarge::test::privilege_test
