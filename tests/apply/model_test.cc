// Random interleaved transactions on few keys, replicated in random instalments, with random batch
// sizes and changes of gear. lib/apply/plan/merge_model_test.cc tries many more histories on the
// merge.
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/pg/error.h"
#include "tests/harness/replication_fixture.h"
#include "tests/support/slow_disk.h"

namespace pgbarge::test::model_test {
namespace {

constexpr const char* kSchema = R"(
    CREATE TABLE keyed (id int PRIMARY KEY, tag int, body text, list int[]);
    CREATE TABLE pair (a numeric, b text, n int, body text, PRIMARY KEY (a, b));
    CREATE TABLE bag (a int, b int, body text); ALTER TABLE bag REPLICA IDENTITY FULL;
    CREATE TABLE log (id serial PRIMARY KEY, pad text);
    CREATE TABLE ticks (n int); ALTER TABLE ticks REPLICA IDENTITY FULL;
    CREATE TABLE ballast (id int PRIMARY KEY, n int, pad char(300));
    ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
    ALTER TABLE pair ALTER body SET STORAGE EXTERNAL;
    ALTER TABLE bag ALTER body SET STORAGE EXTERNAL;)";

struct Setting {
  const char* name;
  const char* policy;
  int writers = 1;
  bool has_slow_disk = false;  // Which starts readers.
};

class ModelTest : public ::testing::TestWithParam<Setting>, public Replication {
 protected:
  ModelTest()
      : Replication(SourceCluster(),
                    GetParam().has_slow_disk ? SmallTargetCluster() : TargetCluster()) {}

  // Gives both sides a table that is much larger than the slow target's cache.
  void AddBallast() {
    Both(absl::StrFormat("INSERT INTO ballast SELECT generate_series(1, %d), 0, ''",
                         GetParam().has_slow_disk ? 40000 : 0));
  }

  std::string CatchUpTo(Lsn end) {
    std::optional<support::SlowDisk> slow_disk;
    if (GetParam().has_slow_disk) slow_disk.emplace(target.cluster());
    return CatchUp({"--endpos=" + end.ToString(),
                    absl::StrCat("--memory-limit=", 1 << Below(7), "MB"),
                    absl::StrCat("--catch-up-lag=", 64 << Below(3), "kB"),
                    absl::StrCat("--on-conflict=", GetParam().policy),
                    absl::StrCat("--writers=", GetParam().writers)});
  }

  struct State {
    Lsn position;
    std::map<std::string, std::string> digest;
  };

  uint64_t Below(uint64_t bound) { return random_() % bound; }

  std::string RandomStatement() {
    const uint64_t key = Below(40);
    const uint64_t other = Below(40);
    const std::array statements = {
        absl::StrFormat("INSERT INTO keyed VALUES (%d, %d, repeat('%d', 3000))", key, other, key),
        absl::StrFormat("UPDATE keyed SET tag = %d WHERE id = %d", other, key),
        absl::StrFormat("UPDATE keyed SET id = %d WHERE id = %d", other, key),
        absl::StrFormat("UPDATE keyed SET body = nullif(repeat('b', %d * 200), '') WHERE id = %d",
                        other, key),
        absl::StrFormat("DELETE FROM keyed WHERE id = %d", key),
        absl::StrFormat(
            "INSERT INTO bag SELECT nullif(%d, 0), g %% 2 FROM generate_series(0, %d) g", key % 5,
            other),
        absl::StrFormat(
            "UPDATE bag SET b = b + 1 WHERE ctid IN (SELECT ctid FROM bag WHERE a = %d LIMIT 3)",
            key % 5),
        absl::StrFormat(
            "DELETE FROM bag WHERE ctid IN (SELECT ctid FROM bag WHERE b = %d LIMIT 30)", key % 3),
        absl::StrFormat("UPDATE bag SET body = repeat('%d', 3000) WHERE ctid IN "
                        "(SELECT ctid FROM bag WHERE b = %d LIMIT 2)",
                        other % 2, key % 3),
        absl::StrFormat("UPDATE keyed SET list = ARRAY[%d, NULL] WHERE id %% 4 = %d", other,
                        key % 4),
        absl::StrFormat("INSERT INTO pair VALUES (%d, '%d', %d, repeat('p', 3000))", key % 4,
                        key / 8, other),
        absl::StrFormat("UPDATE pair SET n = nullif(%d - n, 7) WHERE a <= %d", other, key % 4),
        absl::StrFormat(
            "UPDATE pair SET a = round(a, %d), body = CASE WHEN n < 9 THEN 'short' ELSE body END "
            "WHERE b = '%d'",
            other % 2, key / 8),
        absl::StrFormat("DELETE FROM pair WHERE a = %d AND b = '%d'", key % 4, key / 8),
        // Large enough to be streamed.
        absl::StrFormat("INSERT INTO log (pad) SELECT repeat('p', 500) FROM generate_series(1, %d)",
                        key * 60),
        std::string(Below(8) == 0 ? "TRUNCATE bag, log" : "DELETE FROM log WHERE id % 500 = 0"),
    };
    return statements[Below(statements.size())];
  }

  // Every statement runs in a savepoint, so that one that hits a lock or a constraint is undone.
  void Step(pg::Connection& session) {
    const uint64_t dice = Below(20);
    if (dice < 4) {
      // A deferred constraint may fail the commit, or wait in vain.
      const absl::Status ended = session.Run(dice == 0 ? "ROLLBACK" : "COMMIT");
      ASSERT_THAT(pg::SqlState(ended), ::testing::AnyOf("", "23505", "55P03")) << ended;
      return Must(session.Run("BEGIN"));
    }
    const absl::Status status = session.Run("SAVEPOINT s;" + RandomStatement());
    ASSERT_THAT(pg::SqlState(status), ::testing::AnyOf("", "23505", "55P03")) << status;
    Must(session.Run(status.ok() && dice > 6 ? "RELEASE s" : "ROLLBACK TO s; RELEASE s"));
  }

  // Returns states that the source passed through, the last one included.
  std::vector<State> MakeHistory(int steps) {
    std::array sessions = {source.Connect(), source.Connect(), source.Connect()};
    for (pg::Connection& session : sessions) {
      Must(session.Run("SET lock_timeout = '1ms'"));
      Must(session.Run("BEGIN"));
    }
    std::vector<State> states;
    for (int step = 0; step < steps; ++step) {
      // A reader must not wait for an open TRUNCATE, so such moments are passed over.
      if (step % 250 == 0 &&
          source.Sql("SELECT 1 FROM pg_locks WHERE mode = 'AccessExclusiveLock'").empty()) {
        source.Sql("CHECKPOINT");  // Lets the slot's restart position follow.
        states.push_back({source.WalPosition(), source.Digest()});
        source.Sql(absl::StrFormat("UPDATE ballast SET n = n + 1 WHERE id %% 97 = %d", Below(97)));
        // Small transactions invite the catch-up gear.
        source.Sql(
            "DO $$ BEGIN FOR i IN 1..4000 LOOP INSERT INTO ticks VALUES (i); COMMIT; "
            "END LOOP; END $$");
      }
      Step(sessions[Below(sessions.size())]);
    }
    for (pg::Connection& session : sessions) Must(session.Run("ROLLBACK"));
    states.push_back({source.WalPosition(), source.Digest()});
    return states;
  }

 private:
  std::mt19937_64 random_ = SeededRandom();
};

// Under a policy other than stop, a conflict that only batching made would cost a row.
TEST_P(ModelTest, TargetPassesThroughTheSourcesStates) {
  Both(absl::StrCat(kSchema, "ALTER TABLE keyed ADD UNIQUE (tag);",
                    "ALTER TABLE pair ADD UNIQUE (b, n) DEFERRABLE INITIALLY DEFERRED"));
  AddBallast();
  Attach();
  std::string output;
  for (const State& state : MakeHistory(1500)) {
    output += CatchUpTo(state.position);
    ASSERT_EQ(target.Digest(), state.digest) << "at " << state.position << "\n" << output;
    source.WaitForRow("SELECT WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)");
    source.Sql(R"(SELECT pg_replication_slot_advance(slot_name, confirmed_flush_lsn)
                  FROM pg_replication_slots)");
  }
  ExpectEqual();
  EXPECT_THAT(output, Names("through SQL decoding"));
  EXPECT_TRUE(!GetParam().has_slow_disk || absl::StrContains(output, "read ahead")) << output;
  EXPECT_EQ(target.Sql("SELECT count(*) > 0 FROM pgbarge.writers"),
            GetParam().writers > 1 ? "t" : "f");
}

// A replica trigger makes a second target take each change singly.
TEST_P(ModelTest, DivergedTargetEndsAsUnderRowByRowApply) {
  Database singly(TargetCluster());
  const Flags to_singly = {"--target=" + singly.Uri(), "--slot=singly", "--copy-data=false"};
  singly.Sql(absl::StrCat(kSchema, R"(
      CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END')"));
  for (const char* table : {"keyed", "pair", "bag"}) {
    singly.Sql(absl::StrFormat(R"(
        CREATE TRIGGER nothing AFTER INSERT ON %1$s FOR EACH ROW EXECUTE FUNCTION nothing();
        ALTER TABLE %1$s ENABLE REPLICA TRIGGER nothing)",
                               table));
  }
  source.Sql(kSchema);
  target.Sql(kSchema);
  MakeHistory(200);  // The targets miss this.
  for (Database* side : {&target, &singly}) {
    // These stop a run that does not resolve them.
    if (absl::string_view(GetParam().policy) == "stop") break;
    side->Sql(R"(INSERT INTO keyed SELECT g, g, 'mine' FROM generate_series(0, 39, 2) g;
                 INSERT INTO pair SELECT g % 4, g / 4, 0, 'mine'
                     FROM generate_series(0, 19, 3) g)");
  }
  Attach();
  CatchUp(to_singly);

  for (const State& state : MakeHistory(750)) CatchUpTo(state.position);
  CatchUp({to_singly[0], to_singly[1], absl::StrCat("--on-conflict=", GetParam().policy)});
  EXPECT_EQ(target.Digest(), singly.Digest());
  EXPECT_NE(target.Sql("SELECT count(*) FROM pgbarge.conflicts"), "0");
}

INSTANTIATE_TEST_SUITE_P(, ModelTest,
                         ::testing::Values(Setting{"stop", "stop"}, Setting{"skip", "skip"},
                                           Setting{"overwrite", "overwrite"},
                                           Setting{"three_writers", "skip", 3},
                                           Setting{"readers", "overwrite", 1, true}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace pgbarge::test::model_test
