// pgbarge-bench, at sizes whose times mean nothing.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tests/harness/replication_fixture.h"
#include "tests/harness/scratch_test_base.h"

namespace pgbarge::test::bench_test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using ::testing::Not;

class BenchTest : public ScratchTest {
 protected:
  std::unique_ptr<Program> StartBench(const Flags& flags) const {
    Flags all =
        With(flags, {"--runs=1", absl::StrCat("--pgbarge=", kPgbarge), "--json=" + Path("json")});
    if (flags[0] != "lag") all.push_back("--svg=" + Path("svg"));
    return std::make_unique<Program>("bench/pgbarge-bench", all, Flags{"TMPDIR=" + scratch_}, -1);
  }
  std::string Run(const Flags& flags, int exit_code = 0) const {
    return StartBench(flags)->Wait(exit_code);
  }

  std::string Path(const std::string& name) const { return scratch_ + "/" + name; }
  std::string Read(const std::string& name) const {
    std::ostringstream text;
    text << std::ifstream(Path(name)).rdbuf();
    return text.str();
  }
  Json Runners(size_t workload = 0) const {
    return Json::parse(Read("json"))["workloads"][workload]["runners"];
  }
};

TEST_F(BenchTest, ReportsEachRunnerInATableAsJsonAndInAChart) {
  const std::string output = Run({"--rows=5k", "--runners=All"});
  EXPECT_THAT(output,
              Names("One COPY of 5,000 rows", "8 of 8", "\nbuilt-in, stock ", "\nbuilt-in, tuned ",
                    "\npgbarge, row by row ", "Heap2/MULTI_INSERT", "equals the source"));
  EXPECT_THAT(Read("svg"), Names("<svg ", ">built-in, tuned<", "</svg>"));
  const Json runners = Runners();
  ASSERT_EQ(runners.size(), 8);
  for (const Json& runner : runners) {
    const Json& types = runner["target_wal_by_type"];
    const std::string name = runner["name"];
    uint64_t sum = 0;
    for (const Json& bytes : types) sum += bytes.get<uint64_t>();
    EXPECT_EQ(sum, runner["target_wal_bytes"]) << name;
    EXPECT_LE(types.value("other", 0), sum / 10 + 1000) << name;
    EXPECT_EQ(types.value("Heap2/MULTI_INSERT", 0) > 5000 * 60, name == "pgbarge" || name == "load")
        << name;
    EXPECT_GT(runner["source_wal_bytes"], 5000 * 100) << name;
  }
  EXPECT_EQ(runners[1]["speed_up"], 1);
  EXPECT_LT(runners[3]["target_wal_bytes"], runners[1]["target_wal_bytes"]);
}

TEST_F(BenchTest, EachWorkloadHasTheNetEffectThatItsLimitLoads) {
  for (const char* workloads :
       {"bulk_nokey, small,TPCB", "keyless,wide,large", "tables", "rekey,indexed,cold,writers"}) {
    EXPECT_THAT(Run({"--workloads", workloads, "--rows=120", "--runners=load"}),
                Names("equals the source"));
  }
}

TEST_F(BenchTest, FailsIfATargetDiffers) {
  EXPECT_THAT(Run({"--rows=100", "--runners=pgbarge", "--pgbarge-flags=--endpos=0/1"}, 1),
              Names("table public.bench_copy differs", "100 rows", " 0 rows"));
}

TEST_F(BenchTest, RacesAScriptAsAnEditorSavesIt) {
  std::ofstream(Path("schema")) << "\xEF\xBB\xBF"
                                   "CREATE TABLE t (at timestamptz, j json);\r\n\r\n"
                                   "INSERT INTO t VALUES (now(), '{}');\r\n";
  std::ofstream(Path("a<b")) << "\xEF\xBB\xBF\\set n random(1, 9)\r\n\r\n"
                                "INSERT INTO t VALUES (now(), to_json(:n)), (NULL, NULL);\r\n";
  Run({"--script=" + Path("a<b"), "--schema=" + Path("schema"), "--transactions=20",
       "--runners=pgbarge"});
  EXPECT_EQ(Json::parse(Read("json"))["workloads"][0]["rows"], 40);
  EXPECT_THAT(Read("svg"), Names("20 runs of a&lt;b"));
}

TEST_F(BenchTest, PutsARoundTripBeforeEitherServer) {
  Run({"--rows=100", "--runners=tuned,pgbarge", "--rtt=20 ms"});
  const Json runners = Runners();
  ASSERT_EQ(runners.size(), 3);
  EXPECT_EQ(runners[2]["far"], "target");
  // No machine is fast enough to log in with fewer round trips.
  for (const Json& runner : runners) EXPECT_GT(runner["seconds"], 4 * 0.020);
}

TEST_F(BenchTest, MeasuresLag) {
  EXPECT_THAT(Run({"lag", "--rates=50", "--seconds=1"}), Names("99%", "equals the source"));
  const Json lag = Json::parse(Read("json"))["lag"];
  ASSERT_EQ(lag.size(), 2);
  for (const Json& line : lag) {
    EXPECT_GT(line["p50_ms"], 0);
    EXPECT_GE(line["p99_ms"], line["p50_ms"]);
  }
}

TEST_F(BenchTest, KeepsReleasedSpellings) {
  const auto complaint = [](const Flags& flags) {
    return Program("bench/pgbarge-bench", flags, {}, -1).Wait(2);
  };
  EXPECT_THAT(complaint({"outbox", "--runs=0"}), Names("--runs: give 1"));
  EXPECT_THAT(complaint({"copy", "--runs=0"}), Names("--runs: give 1"));
}

TEST_F(BenchTest, RefusesBeforeItStartsAnything) {
  EXPECT_THAT(Run({"--workloads=large", "--rows=2000M"}, 1),
              Names("needs about", scratch_, "TMPDIR"));
  EXPECT_THAT(Run({"--workloads=bluk"}, 2), Names("\"bluk\"", "bulk-nokey"));
  EXPECT_THAT(Run({"--rows=0"}, 2), Names("--rows"));
  EXPECT_THAT(Run({"--rtt=140"}, 2), Names("--rtt", "unit"));
  EXPECT_THAT(Run({"--source=host=127.0.0.1"}, 2), Names("both --source and --target"));
  EXPECT_THAT(Run({"--script=" + Path("none")}, 1), Names("--script", Path("none")));
  EXPECT_TRUE(fs::is_empty(scratch_));
}

class BenchOnOwnServersTest : public BenchTest, public Replication {
 protected:
  Flags OnBoth(const Flags& flags) const {
    return With(
        flags, {"--source=" + source.Uri(), "--target=" + target.Uri(), "--runners=tuned,pgbarge"});
  }
  std::string Objects() {
    constexpr const char* kSql = R"(
        SELECT datname FROM pg_database UNION ALL SELECT slot_name FROM pg_replication_slots
        UNION ALL SELECT subname FROM pg_subscription UNION ALL SELECT relname FROM pg_class
        UNION ALL SELECT roname FROM pg_replication_origin ORDER BY 1)";
    return source.Sql(kSql) + target.Sql(kSql);
  }
};

TEST_F(BenchOnOwnServersTest, LeavesNothingAndShowsNoPassword) {
  const std::string before = Objects();
  const std::string output = Run(OnBoth({"--rows=100"})) + Read("json") + Read("svg");
  EXPECT_THAT(output, Names("equals the source"));
  EXPECT_THAT(output, Not(Names(source.cluster().password())));
  EXPECT_THAT(output, Not(Names(target.cluster().password())));
  EXPECT_EQ(Objects(), before);
}

TEST_F(BenchOnOwnServersTest, LeavesNothingWhenItIsStopped) {
  const std::string before = Objects();
  for (const int signal : {SIGINT, SIGPIPE}) {
    const auto bench = StartBench(OnBoth({"--rows=100", "--rtt=50ms", "--far=source"}));
    signal == SIGINT ? target.WaitForRow("SELECT FROM pg_subscription")
                     : source.WaitForRow("SELECT FROM pg_replication_slots");
    EXPECT_THAT(bench->Signal(signal, 1), Names("stopped before the end"));
    EXPECT_EQ(Objects(), before);
  }
}

}  // namespace
}  // namespace pgbarge::test::bench_test
