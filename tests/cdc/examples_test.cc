// The example programs, run as a user would.
#include <sqlite3.h>

#include <csignal>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/harness/files.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::examples_test {
namespace {

using ::testing::HasSubstr;

using ExamplesTest = ReplicationTest;

// The first value that the query returns, or "" if it fails.
std::string AskSqlite(const std::string& path, const char* query) {
  sqlite3* database = nullptr;
  sqlite3_open(path.c_str(), &database);
  std::string answer;
  const auto keep = [](void* out, int /*count*/, char** values, char** /*names*/) {
    *static_cast<std::string*>(out) = std::string(absl::NullSafeStringView(values[0]));
    return 0;
  };
  sqlite3_exec(database, query, keep, &answer, nullptr);
  sqlite3_close(database);
  return answer;
}

TEST_F(ExamplesTest, PrintChanges) {
  const std::string code = ReadFile("examples/print_changes.cc");
  EXPECT_THAT(ReadFile("docs/cdc.md"), HasSubstr(code.substr(code.find("#include"))));

  source.Sql("CREATE TABLE t (id int PRIMARY KEY, v text)");
  Program program("examples/print_changes", {source.Uri()}, {}, -1);
  program.WaitForOutput("reading slot");
  source.Sql("INSERT INTO t VALUES (1); UPDATE t SET v = 'a'; DELETE FROM t; TRUNCATE t");
  program.WaitForOutput("empty t");
  EXPECT_THAT(program.Signal(SIGINT, 0),
              HasSubstr("write t id=1 v=NULL\nwrite t id=1 v=a\ndelete t id=1\nempty t\n"));
}

TEST_F(ExamplesTest, Replicate) {
  source.Sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  Program program("examples/replicate", {source.Uri(), target.Uri()}, {}, -1);
  program.WaitForOutput("replicating slot");
  source.Sql("INSERT INTO t VALUES (2)");
  WaitUntilApplied(program);
  EXPECT_THAT(program.Signal(SIGINT, 0), HasSubstr("applied 1 change(s)"));
  ExpectEqual();
}

// The journal has no key, so a transaction that was applied twice would show there.
TEST_F(ExamplesTest, SqliteCopyIsExactThroughKills) {
  source.Sql(R"(
      CREATE TABLE account (id int PRIMARY KEY, balance int, big text, raw bytea DEFAULT '\x00ff');
      ALTER TABLE account ALTER big SET STORAGE EXTERNAL;
      CREATE TABLE journal (amount int); ALTER TABLE journal REPLICA IDENTITY FULL;
      INSERT INTO account SELECT g, 0, CASE WHEN g <= 9 THEN repeat('x', 9000) END FROM generate_series(1, 30000) g;
      INSERT INTO journal VALUES (0))");
  std::mt19937_64 random = SeededRandom();
  std::jthread writer([&, seed = random()](const std::stop_token& stop) {
    std::mt19937_64 own(seed);
    pg::Connection connection = source.Connect();
    while (!stop.stop_requested()) {
      Must(connection.Run(absl::StrFormat(R"(
          UPDATE account SET balance = balance + %1$d, id = -id WHERE id IN (%1$d, -%1$d);
          INSERT INTO journal VALUES (%1$d), (0), (0);
          DELETE FROM journal WHERE ctid = (SELECT ctid FROM journal WHERE amount = 0 LIMIT 1))",
                                          own() % 9 + 1)));
    }
  });

  const std::string path = ::testing::TempDir() + "copy.db";
  const auto start = [&] {
    return std::make_unique<Program>("examples/sqlite_copy", Flags{source.Uri(), path}, Flags(),
                                     -1);
  };
  const auto position = [&] { return AskSqlite(path, "SELECT lsn FROM position"); };
  for (const char* moment : {"creating slot", "reading the existing rows"}) {
    const auto program = start();
    program->WaitForOutput(moment);
    program->Signal(SIGKILL, 128 + SIGKILL);
  }
  for (int kill = 0; kill < 8; ++kill) {
    const auto program = start();
    for (uint64_t commits = random() % 3 + 1; commits > 0; --commits) {
      WaitUntil("it commits",
                [&, before = position()] { return program->HasEnded() || position() != before; });
    }
    program->Signal(SIGKILL, 128 + SIGKILL);
    EXPECT_EQ(
        AskSqlite(
            path,
            R"(SELECT (SELECT sum(balance) FROM "public.account") - sum(amount) FROM "public.journal")"),
        "0");
  }
  writer = {};

  const Lsn end = source.WalPosition();
  const auto program = start();
  WaitUntil("it catches up",
            [&] { return std::strtoull(position().c_str(), nullptr, 10) >= end.value(); });
  program->Signal(SIGTERM, 0);
  EXPECT_EQ(
      AskSqlite(
          path,
          R"(SELECT count(*) || ' ' || sum(id * balance) || ' ' || sum(length(big)) || ' ' || sum(length(raw)) FROM "public.account")"),
      source.Sql("SELECT concat_ws(' ', count(*), sum(id * balance), sum(length(big)), "
                 "sum(length(raw))) FROM account"));
  EXPECT_EQ(AskSqlite(path, R"(SELECT count(*) || ' ' || sum(amount) FROM "public.journal")"),
            source.Sql("SELECT count(*) || ' ' || sum(amount) FROM journal"));
}

}  // namespace
}  // namespace pgbarge::test::examples_test
