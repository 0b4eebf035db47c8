// pgbarge check: everything at once, each with a fix that works, and nothing changed.
#include <set>
#include <sstream>

#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::check_test {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::StartsWith;

class CheckTest : public ReplicationTest {
 protected:
  CheckTest() { Both("CREATE TABLE t (id int PRIMARY KEY)"); }

  // Each as "severity name object".
  std::set<std::string> Findings(const Flags& flags, int exit_code) {
    const std::string before = Traces();
    std::istringstream output(Command("check", With({"--json"}, flags), exit_code));
    EXPECT_EQ(Traces(), before);
    nlohmann::json report;
    output >> report;
    EXPECT_EQ(report.at("ok"), exit_code == 0);
    std::set<std::string> findings;
    for (const nlohmann::json& finding : report.at("findings")) {
      const auto text = [&](const char* key) { return finding.at(key).get<std::string>(); };
      EXPECT_NE(text("message"), "");
      EXPECT_NE(text("fix"), "") << finding;
      findings.insert(absl::StrCat(text("severity"), " ", text("name"), " ", text("object")));
    }
    return findings;
  }
};

TEST_F(CheckTest, SoundPairPassesBeforeAndWhileItIsReplicated) {
  EXPECT_THAT(Command("check", {kNoCopy}), Names("0 blocker(s)"));
  Attach();
  const auto program = Follow();
  EXPECT_THAT(Findings({}, 0), Contains("warning slot_in_use pgbarge"));
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilApplied(*program);
  EXPECT_THAT(program->Output(), Not(Names("reconnecting")));
}

TEST_F(CheckTest, ListsAllBlockersAtOnce) {
  Both(R"(CREATE TABLE "odd ""name" (v int))");
  source.Sql(R"(CREATE TABLE absent (id int PRIMARY KEY); ALTER TABLE t ADD extra date;
                CREATE TABLE typed (id int PRIMARY KEY, v point);
                SELECT pg_create_physical_replication_slot('filler' || g, false, true)
                FROM generate_series(1, current_setting('max_replication_slots')::int) g)");
  target.Sql("CREATE TABLE typed (id int PRIMARY KEY, v date)");
  EXPECT_THAT(Findings({kNoCopy, "--spill-dir=/no/such/place", "--exclude-tables=nothing"}, 1),
              IsSupersetOf({"blocker spill_directory /no/such/place", "blocker no_match nothing",
                            "blocker no_free_slot max_replication_slots",
                            "blocker keyless_table public.odd \"name",
                            "blocker table_missing public.absent", "blocker table_differs public.t",
                            "blocker type_incompatible public.typed.v"}));
  EXPECT_THAT(Command("check", {kNoCopy}, 1),
              Names("blocker: ", R"(ALTER TABLE "public"."odd ""name" REPLICA IDENTITY FULL;)",
                    R"(ADD COLUMN extra date;)"));
}

TEST_F(CheckTest, GoesOnPastAServerThatIsUnfitOrAway) {
  target.Sql("CREATE TABLE bare (v int)");
  EXPECT_THAT(Findings({"--source", target.Uri(), "--target", source.Uri() + "_absent"}, 1),
              IsSupersetOf({"blocker wal_level wal_level", "blocker unreachable target",
                            "blocker keyless_table public.bare"}));
}

TEST_F(CheckTest, WarnsOfWhatIsNotReplicated) {
  source.Sql(R"(CREATE TABLE scratch (v int) PARTITION BY LIST (v);
                CREATE UNLOGGED TABLE scratch_1 PARTITION OF scratch DEFAULT;
                CREATE TABLE drifting (id serial PRIMARY KEY, n int, s text COLLATE "POSIX");
                SELECT setval('drifting_id_seq', 2100000000))");
  source.SetDefault("app.token = 'hunter2'");
  target.SetDefault("app.token = 'other'");
  target.Sql(
      "CREATE UNLOGGED TABLE drifting (id int PRIMARY KEY, n bigint, s text, own int NOT NULL)");
  EXPECT_THAT(Findings({kNoCopy}, 0),
              IsSupersetOf({"warning unlogged_table public.scratch_1",
                            "warning sequence_near_limit public.drifting_id_seq",
                            "warning setting_not_carried app.token",
                            "warning slot_retention_unbounded max_slot_wal_keep_size",
                            "warning type_differs public.drifting.n",
                            "warning collation_differs public.drifting.s",
                            "warning column_not_filled public.drifting.own",
                            "warning target_not_durable public.drifting"}));
  EXPECT_THAT(CatchUp({kNoCopy}), ::testing::AllOf(Names("app.token"), Not(Names("hunter2"))));
}

TEST_F(CheckTest, FixesForColumnsWorkAsPrinted) {
  source.Sql(
      R"(ALTER TABLE t ADD day date, ADD "N" int, ADD s text COLLATE "POSIX", ADD extra json)");
  target.Sql(R"(ALTER TABLE t ADD day int, ADD "N" text, ADD s text)");
  for (const absl::string_view line : absl::StrSplit(Command("check", {kNoCopy}, 1), '\n')) {
    if (const size_t sql = line.find("ALTER TABLE"); sql != absl::string_view::npos) {
      target.Sql(std::string(line.substr(sql)));
    }
  }
  EXPECT_THAT(Findings({kNoCopy}, 0), Not(Contains(Names("public.t"))));
}

TEST_F(CheckTest, WarnsOfAnotherEncoding) {
  Database latin(TargetCluster(), "TEMPLATE template0 ENCODING LATIN1");
  latin.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  EXPECT_THAT(Findings({kNoCopy, "--target", latin.Uri()}, 0),
              Contains(StartsWith("warning encoding_differs")));
}

TEST_F(CheckTest, NamesRolesThatACopyOfTheSchemaNeeds) {
  source.Sql("CREATE ROLE analyst; GRANT SELECT ON t TO analyst");
  EXPECT_THAT(Findings({}, 1), Contains("blocker role_missing analyst"));
  Findings({kNoCopy}, 0);
}

TEST_F(CheckTest, DriftIsOnlyAWarningOnAResume) {
  Attach("", {kNoDdl});
  source.Sql("ALTER TABLE t ADD extra date; CREATE TABLE later (v int)");
  EXPECT_THAT(Findings({}, 0), IsSupersetOf({"warning table_differs public.t",
                                             "warning table_not_published public.later"}));
}

}  // namespace
}  // namespace pgbarge::test::check_test
