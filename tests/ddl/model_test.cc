// Random schema changes among random rows, in interleaved transactions with savepoints, some of
// them streamed. pgbarge is killed between and within records, and must end with the source's rows
// and schema.
#include <array>

#include "absl/strings/str_replace.h"
#include "lib/pg/error.h"
#include "tests/ddl/fixture.h"
#include "tests/harness/proxy.h"

namespace pgbarge::test::model_test {
namespace {

// $t and $u stand for tables, $c and $d for columns, and $n for a small number. Many a statement
// does not fit the schema of the moment, and is rolled back.
constexpr auto kSchemaChanges = std::to_array({
    "CREATE TABLE $t (id int PRIMARY KEY, $c int)",
    "CREATE TABLE $t (id int, $c text, $d mood)",
    "CREATE TABLE $t AS SELECT * FROM $u LIMIT 50",
    "CREATE TABLE $t (LIKE $u INCLUDING ALL)",
    "CREATE TABLE $t PARTITION OF parted FOR VALUES FROM ($n0) TO ($n9)",
    "ALTER TABLE parted ATTACH PARTITION $t FOR VALUES FROM ($n0) TO ($n9)",
    "ALTER TABLE parted DETACH PARTITION $t",
    "ALTER TABLE parted ADD $c int DEFAULT $n",
    "ALTER TABLE parted DROP $c",
    "DROP TABLE $t CASCADE",
    "ALTER TABLE $t RENAME TO $u",
    "ALTER TABLE $t RENAME TO spare; ALTER TABLE $u RENAME TO $t; ALTER TABLE spare RENAME TO $u",
    "ALTER TABLE $t ADD $c int DEFAULT $n",
    "ALTER TABLE $t ADD $c text DEFAULT now()",
    "ALTER TABLE $t ADD $c int NOT NULL DEFAULT random() * 100",
    "ALTER TABLE $t ADD $c serial",
    "ALTER TABLE $t ADD $c mood DEFAULT enum_first(NULL::mood)",
    "ALTER TABLE $t DROP $c CASCADE",
    "ALTER TABLE $t RENAME $c TO $d",
    "ALTER TABLE $t ALTER $c TYPE bigint",
    "ALTER TABLE $t ALTER $c TYPE text USING $c || 'x'",
    "ALTER TABLE $t ALTER $c DROP DEFAULT, ALTER $c TYPE int USING length($c::text) + $n",
    "ALTER TABLE $t ALTER id TYPE bigint",
    "ALTER TABLE $t ALTER $c SET DEFAULT '$n'",
    "ALTER TABLE $t ALTER $c SET NOT NULL",
    "ALTER TABLE $t ALTER $c DROP NOT NULL",
    "ALTER TABLE $t ADD CONSTRAINT $u_key PRIMARY KEY (id)",
    "ALTER TABLE $t DROP CONSTRAINT $u_key CASCADE",
    "ALTER TABLE $t ADD CONSTRAINT checked CHECK (id <> $n) NOT VALID",
    "ALTER TABLE $t VALIDATE CONSTRAINT checked",
    "ALTER TABLE $t DROP CONSTRAINT checked",
    "ALTER TABLE $t ADD FOREIGN KEY (id) REFERENCES $u ON DELETE CASCADE",
    "ALTER TABLE $t SET UNLOGGED; DELETE FROM $t WHERE id = $n; ALTER TABLE $t SET LOGGED",
    "CREATE INDEX index_$n ON $t ($c)",
    "CREATE UNIQUE INDEX index_$n ON $t (id, $c)",
    "DROP INDEX index_$n",
    "CREATE VIEW view_$n AS SELECT id FROM $t",
    "DROP VIEW view_$n",
    "ALTER TYPE mood ADD VALUE 'label $n'",
    // A rename that overtakes another transaction's record of the old label is a stop.
    R"(DO 'BEGIN ASSERT NOT EXISTS (
           SELECT FROM pg_locks WHERE transactionid IS NOT NULL AND pid <> pg_backend_pid()); END';
       ALTER TYPE mood RENAME VALUE 'label $n' TO 'label $n$n'; COMMIT; BEGIN; SAVEPOINT s)",
    "COMMENT ON COLUMN $t.$c IS '$n'",
    "GRANT SELECT ON $t TO pg_monitor",
    "ALTER TABLE large ALTER n TYPE bigint USING n + $n / 5",
    "ALTER TABLE large ADD $c float8 DEFAULT random()",
    "ALTER TABLE large DROP $c",
});

constexpr auto kRowChanges = std::to_array({
    "INSERT INTO $t (id) SELECT generate_series($n0, $n8) ON CONFLICT DO NOTHING",
    "INSERT INTO parted (id) VALUES ($n$n)",
    "UPDATE $t SET $c = '$n' WHERE id % 3 = $n % 3",
    "UPDATE $t SET $c = DEFAULT, id = id + 1 WHERE id = $n8",
    "DELETE FROM $t WHERE id % 10 = $n",
    "UPDATE large SET n = n + 1 WHERE id % 500 = $n",
    "UPDATE large SET n = n + 1 WHERE id % 7 = $n AND $n = 1",  // Large enough to be streamed.
    "TRUNCATE $t CASCADE",
});

class DdlModelTest : public DdlTest {
 protected:
  uint64_t Below(uint64_t bound) { return random_() % bound; }

  std::string RandomStatement() {
    const char* form = Below(2) == 0 ? kSchemaChanges[Below(kSchemaChanges.size())]
                                     : kRowChanges[Below(kRowChanges.size())];
    return absl::StrReplaceAll(form, {{"$t", absl::StrCat("t", Below(5))},
                                      {"$u", absl::StrCat("t", Below(5))},
                                      {"$c", absl::StrCat("c", Below(3))},
                                      {"$d", absl::StrCat("c", Below(3))},
                                      {"$n", absl::StrCat(Below(10))}});
  }

  void Step(pg::Connection& session) {
    const uint64_t dice = Below(20);
    if (dice < 5) return Must(session.Run(dice == 0 ? "ROLLBACK; BEGIN" : "COMMIT; BEGIN"));
    const std::string sql = RandomStatement();
    const absl::Status status = session.Run("SAVEPOINT s;" + sql);
    // Capture must never keep the application from writing: 55000 is a missing replica identity.
    ASSERT_FALSE(pg::SqlState(status) == "55000" && sql.starts_with("UPDATE")) << sql << status;
    Must(session.Run(status.ok() && dice > 6 ? "RELEASE s" : "ROLLBACK TO s; RELEASE s"));
  }

  // Statements that pgbarge sends within a record, after one, and during a table's copy.
  Proxy::Trap RandomTrap() {
    constexpr auto kTexts =
        std::to_array({"ALTER TABLE", "CREATE", "INSERT INTO pgbarge.objects",
                       "jsonb_array_elements", "COMMIT", "SET replaces", "SET pending"});
    return {.text = kTexts[Below(kTexts.size())],
            .when = Below(2) == 0 ? Proxy::Trap::When::kBefore : Proxy::Trap::When::kAfter,
            .skip = static_cast<int>(Below(3))};
  }

 private:
  std::mt19937_64 random_ = SeededRandom();
};

TEST_F(DdlModelTest, EndsWithEqualRowsAndAnEqualSchema) {
  Copy(absl::StrCat(kLargeTable, R"(CREATE TYPE mood AS ENUM ('label 1', 'label 2');
      CREATE TABLE t0 (id int PRIMARY KEY, c0 int); CREATE TABLE t1 (id int PRIMARY KEY, c1 text);
      CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id))"));
  Proxy proxy(target);
  int kills = 0;
  for (int round = 0; round < 3; ++round) {
    std::array sessions = {source.Connect(), source.Connect()};
    for (pg::Connection& session : sessions)
      Must(session.Run("SET lock_timeout = '1ms'; COMMIT; BEGIN"));
    std::unique_ptr<Program> program;
    for (int step = 0; step < 300; ++step) {
      if (program == nullptr || proxy.HasSprung() || step % 100 == 0) {
        kills += static_cast<int>(proxy.HasSprung());
        program.reset();
        proxy.Inject(Proxy::Fault::kCut);
        proxy.SetTrap(RandomTrap());
        program =
            Start({"--target", proxy.Uri(), absl::StrCat("--memory-limit=", 1 << Below(7), "MB")});
        WaitUntil("a start", [&] {
          program->ExpectRunning();
          return proxy.HasSprung() || program->CountInOutput("replicating slot") > 0;
        });
      }
      program->ExpectRunning();
      Step(sessions[Below(4) / 3]);
    }
    for (pg::Connection& session : sessions) Must(session.Run("COMMIT"));
    program.reset();
    proxy.Inject(Proxy::Fault::kCut);
    const std::string output = CatchUp();
    ExpectAlike();
    ASSERT_FALSE(HasFailure()) << output;
  }
  EXPECT_GT(kills, 0);
  EXPECT_EQ(target.Sql("SELECT count(*) FROM pgbarge.steps"), "0");
}

}  // namespace
}  // namespace pgbarge::test::model_test
