// The commands of pgbarge-bench that print only tables, at sizes whose times mean nothing. Each
// command checks its own results, and exits with 1 if one is wrong.
#include "absl/strings/str_cat.h"
#include "tests/harness/replication_fixture.h"
#include "tests/harness/scratch_test_base.h"

namespace pgbarge::test::bench_commands_test {
namespace {

class BenchCommandsTest : public ScratchTest {
 protected:
  std::string Run(const Flags& flags) const {
    return Program("bench/pgbarge-bench", With(flags, {"--runs=1"}), {"TMPDIR=" + scratch_}, -1)
        .Wait(0);
  }
  std::string Measure(const Flags& flags) const {
    return Run(With(flags, {absl::StrCat("--pgbarge=", kPgbarge)}));
  }
};

TEST_F(BenchCommandsTest, CopiesAndCutsOverTheSameSourceTwice) {
  EXPECT_THAT(Measure({"copy", "--rows=100", "--tables=2", "--sequences=3", "--pgcopydb="}),
              Names("One table of 100 rows", "2 tables of 100 rows", "\npg_dump | pg_restore ",
                    "\ncutover, replicate running ", "\ncutover, alone "));
}

TEST_F(BenchCommandsTest, SwitchesUnderLoad) {
  EXPECT_THAT(Measure({"cutover", "--tables=2", "--load=50", "--seconds=25"}),
              Names("10 sequences", "No transaction failed, and none was lost"));
}

TEST_F(BenchCommandsTest, TimesSchemaChanges) {
  EXPECT_THAT(Measure({"ddl", "--tables=4", "--rows=100"}),
              Names("with capture", "CREATE TABLE, 4 tables", "TYPE, 100 rows", "\n2 partitions",
                    "equals the source"));
}

TEST_F(BenchCommandsTest, TimesRenamesAndRepair) {
  EXPECT_THAT(Measure({"replicas", "--rows=5k"}), Names("TPC-B", "--repair"));
}

TEST_F(BenchCommandsTest, StreamsToEachDestination) {
  EXPECT_THAT(Measure({"stream", "--rows=100", "--transactions=10"}),
              Names("10 transactions of one row", "\npg_recvlogical + wal2json ",
                    "\ndebezium, to Kafka's mock ", "\ndebezium, to NATS "));
}

TEST_F(BenchCommandsTest, DispatchesTheOutbox) {
  EXPECT_THAT(Run({"outbox", "--workloads=dispatch", "--events=200", "--fsync=false"}),
              Names("200 events, without keys", "200 events, with all keys new", "\npgbarge "));
}

}  // namespace
}  // namespace pgbarge::test::bench_commands_test
