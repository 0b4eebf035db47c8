#include <csignal>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "tests/harness/replication_fixture.h"
#include "tests/harness/scratch_test_base.h"

namespace pgbarge::test::demo_test {
namespace {

namespace fs = std::filesystem;

class DemoTest : public ScratchTest {
 protected:
  Program StartDemo(const std::string& flag) const {
    return Program({"demo", flag}, {"TMPDIR=" + scratch_});
  }

  std::vector<pid_t> Servers() const {
    std::vector<pid_t> pids;
    for (const auto& cluster : fs::directory_iterator(scratch_)) {
      std::ifstream(cluster.path() / "data/postmaster.pid") >> pids.emplace_back();
    }
    return pids;
  }
};

// A server that nobody has reaped yet still has a process ID, but no working directory.
bool IsRunning(pid_t pid) {
  return access(("/proc/" + std::to_string(pid) + "/cwd").c_str(), F_OK) == 0;
}

TEST_F(DemoTest, TellsTheWholeStoryAndCleansUp) {
  const std::string output = StartDemo("--rows=20000").Wait(0);
  EXPECT_THAT(output,
              Names("Copied the schema", "of 3 tables", "conflict insert_exists", "a mistake",
                    "1,001 rows, equal", "The shop waited", "2 sequences", "none failed"));
  EXPECT_THAT(output, Names("rows/s", "target WAL", "\nbuilt-in subscription ", "\npgbarge ",
                            "equal the source"));
  EXPECT_THAT(output, ::testing::Not(Names("WARNING")));
  EXPECT_TRUE(fs::is_empty(scratch_));
}

TEST_F(DemoTest, StopsTheShopWithoutPgBouncer) {
  EXPECT_THAT(
      Program({"demo", "--rows=1", "--with-pgbouncer=false"}, {"TMPDIR=" + scratch_}).Wait(0),
      Names("Safe to switch", "the new one's first"));
}

TEST_F(DemoTest, ClustersGoHoweverItIsEnded) {
  for (const auto& [step, signal, exit_code] :
       {std::tuple("2. A conflict", SIGTERM, 0), std::tuple("loading", SIGINT, 0),
        std::tuple("1. pgbarge replicate", SIGKILL, 128 + SIGKILL)}) {
    Program demo = StartDemo("--rows=5000000");
    demo.WaitForOutput(step);
    const std::vector<pid_t> servers = Servers();
    EXPECT_THAT(servers,
                ::testing::ElementsAre(::testing::Truly(IsRunning), ::testing::Truly(IsRunning)));
    demo.Signal(signal, exit_code);
    WaitUntil("the clusters to go", [&] {
      return fs::is_empty(scratch_) && !IsRunning(servers[0]) && !IsRunning(servers[1]);
    });
  }
}

TEST_F(DemoTest, NamesADirectoryWithoutServerPrograms) {
  EXPECT_THAT(StartDemo("--pg-bin=/no/such/place").Wait(1), Names("initdb", "/no/such/place"));
  EXPECT_TRUE(fs::is_empty(scratch_));
}

}  // namespace
}  // namespace pgbarge::test::demo_test
