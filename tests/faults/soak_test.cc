// Concurrent writers, a reader that checks the target all along, and one random fault after
// another.
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <functional>

#include "absl/algorithm/container.h"
#include "absl/strings/substitute.h"
#include "absl/time/clock.h"
#include "lib/base/byte_size.h"
#include "lib/base/wait.h"
#include "tests/harness/transfer_workload.h"
#include "tests/support/slow_disk.h"

namespace pgbarge::test::soak_test {
namespace {

using Fault = Proxy::Fault;

// Each keeps the invariant. $0 is a random number below 1000.
constexpr std::array kTransactions = {
    "CALL transfers(1 + $0 % 20)",
    "CALL transfers(1, 1 + $0 % 50, 3)",
    R"(INSERT INTO item VALUES ($0, 0, (SELECT string_agg(md5(g || '$0'), '')
        FROM generate_series(1, 200) g))
       ON CONFLICT (id) DO UPDATE SET n = item.n + 1)",
    "DELETE FROM item WHERE id = $0; UPDATE item SET id = $0 WHERE id = ($0 + 1) % 1000",
    R"(WITH gone AS (DELETE FROM ledger WHERE ctid = ANY (ARRAY(
           SELECT ctid FROM ledger LIMIT $0 / 8 FOR UPDATE SKIP LOCKED)) RETURNING 1)
       UPDATE account SET balance = balance + (SELECT count(*) FROM gone) * (2 * id - 3)
           WHERE id <= 2)",
};
// Touches more pages than a small target caches.
constexpr const char* kScatteredTransaction = "UPDATE wide SET n = n + 1 WHERE id % 80 = $0 % 80";
// Large enough to be streamed, as is the part that it rolls back.
constexpr const char* kLargeTransaction = R"(
    BEGIN;
    SAVEPOINT s; INSERT INTO bulk SELECT repeat('x', 1500) FROM generate_series(1, 800);
    ROLLBACK TO s; DELETE FROM bulk WHERE pad LIKE 'y%';
    UPDATE account SET balance = balance + 1 WHERE id = 51;
    INSERT INTO bulk SELECT repeat('y', 1500) FROM generate_series(1, 800);
    UPDATE account SET balance = balance - 1 WHERE id = 52;
    COMMIT)";
// 300 kB that hardly compress, and leave nothing behind.
constexpr const char* kFiller = R"(
    BEGIN;
    INSERT INTO item SELECT -g, 0, (SELECT string_agg(md5(random()::text), '')
                                    FROM generate_series(g, g + 50))
    FROM generate_series(1, 200) g;
    DELETE FROM item WHERE id < 0;
    COMMIT)";

// The parameter is the usual number of writers. Several get a target whose disk can turn slow.
class SoakTest : public ::testing::WithParamInterface<int>, public BankTest {
 protected:
  SoakTest() : BankTest(GetParam() > 1 ? SmallTargetCluster() : TargetCluster()) {
    Both(R"(CREATE TABLE item (id int PRIMARY KEY, n int, big text);
            CREATE TABLE bulk (pad text, id serial PRIMARY KEY);
            CREATE TABLE wide (id int PRIMARY KEY, n int, pad char(1000)))");
    source.Sql("INSERT INTO account VALUES (51, 0), (52, 0)");
    source.Sql("INSERT INTO wide SELECT generate_series(0, 4999), 0, ''");
    source.SetDefault("deadlock_timeout = '50ms'");
    target.SetDefault("synchronous_commit = off");
    Launch();
  }

  void Launch(const Flags& flags = {}) {
    const Flags small = {
        absl::StrCat("--memory-limit=", 1 << Below(5), "MB"), "--catch-up-lag=128kB",
        absl::StrCat("--writers=", GetParam() == 1 ? 1 : GetParam() - 1 + Below(3))};
    program_ = Start(With(With(ViaProxies(), small), flags));
    program_->WaitForOutput("replicating slot");
  }

  uint64_t Below(uint64_t limit) { return random_() % limit; }

  // Calls `step` again and again, in a session that it opens anew after any error.
  static std::jthread Repeat(const Database& database,
                             const std::function<absl::Status(pg::Connection&)>& step) {
    return std::jthread([uri = database.Uri(), step](const std::stop_token& stop) {
      while (Sleep(absl::Milliseconds(20), stop).ok()) {
        auto session = pg::Connection::Open({.connection_string = uri + "?application_name=soak"});
        while (session.ok() && step(*session).ok() && Sleep(absl::Milliseconds(20), stop).ok()) {
        }
      }
    });
  }

  std::jthread StartRandomWriter() {
    return Repeat(
        source, [this, random = std::mt19937_64(random_())](pg::Connection& session) mutable {
          const char* sql = random() % 200 == 0 ? kLargeTransaction
                                                : kTransactions[random() % kTransactions.size()];
          absl::Status status = session.Run(absl::Substitute(sql, random() % 1000));
          writes_ += status.ok() ? 1 : 0;
          return status;
        });
  }

  std::jthread StartReader() {
    return Repeat(target, [this](pg::Connection& session) {
      const absl::StatusOr<pg::Result> sums = session.Execute(kInvariant);
      if (!sums.ok()) return sums.status();
      // Several writers may show a transaction in part.
      if (GetParam() == 1) {
        EXPECT_EQ(sums->front().Text(0) + "|" + sums->front().Text(1), "0|0");
      }
      ++reads_;
      return absl::OkStatus();
    });
  }

  // Shows that a fault has fired: pgbarge says so, and starts a new session.
  void ExpectReconnect(absl::FunctionRef<void()> strike) {
    const int failures = program_->CountInOutput("reconnecting in");
    const int sessions = program_->CountInOutput("replicating slot");
    strike();
    program_->WaitForOutput("reconnecting in", failures + 1);
    program_->WaitForOutput("replicating slot", sessions + 1);
  }

  void Kill() {
    program_->Signal(SIGKILL, 128 + SIGKILL);
    Launch();
  }

  void Restart(Database& side, StopMode mode) {
    ExpectReconnect([&] { side.Restart(mode); });
  }

  Fault RandomFault() { return static_cast<Fault>(Below(4)); }

  void BreakConnections(Proxy& proxy) {
    ExpectReconnect([&] { EXPECT_GT(proxy.Inject(RandomFault()), 0); });
  }

  void Stall(Proxy& proxy) {
    ExpectReconnect([&] {
      const int failures = program_->CountInOutput("reconnecting in");
      proxy.SetStalled(true);
      program_->WaitForOutput("reconnecting in", failures + 1);
      proxy.SetStalled(false);
    });
  }

  void TrapCommit(Fault fault) {
    to_target.SetTrap(
        {.text = "COMMIT", .when = static_cast<Proxy::Trap::When>(Below(2)), .fault = fault});
    WaitUntilSprung(to_target, *program_);
  }

  // Holds up the target, and adds to the backlog until `done`.
  void Block(absl::FunctionRef<bool()> done) {
    pg::Connection locker = target.Connect();
    Must(locker.Run("BEGIN; LOCK ledger IN SHARE MODE"));
    WaitUntilBlocked();
    WaitUntil("a backlog", [&] {
      program_->ExpectRunning();
      source.Sql(kFiller);
      return done();
    });
  }

  // The SQL decoding reader reads too little ahead to fill a disk.
  void RelaunchToSpill(const std::string& limit) {
    program_->Signal(SIGTERM, 0);
    Launch({"--catch-up=false", "--memory-limit=2MB", "--spill-limit=" + limit});
  }

  // Any of the writers' transactions fits in the space that is left.
  void FillSpillDirectory(bool by_flag) {
    RelaunchToSpill(by_flag ? "2MB" : "none");
    if (!by_flag) program_->LimitFileSize(2 * kMiB);
    Block([&] { return program_->CountInOutput("reading pauses") > 0; });
    WaitUntilApplied(*program_);
    Kill();
  }

  void DamageSpillFile() {
    RelaunchToSpill("none");
    // It may hit a part that is never read, such as a subtransaction that was rolled back.
    WaitUntil("the damage to be noticed", [&] {
      Block([&] { return DamageSpillFiles(program_->pid()); });
      WaitUntilApplied(*program_);
      return program_->CountInOutput("the spill file is damaged") > 0;
    });
    Kill();
  }

  void KillWhileReadingAhead() {
    {
      const support::SlowDisk slow_disk(target.cluster());
      WaitUntil("readers", [&] {
        program_->ExpectRunning();
        source.Sql(absl::Substitute(kScatteredTransaction, Below(1000)));
        return program_->CountInOutput("read ahead") > 0;
      });
      program_->Signal(SIGKILL, 128 + SIGKILL);
    }
    Launch();
  }

  std::map<std::string, std::function<void()>> Faults() {
    std::map<std::string, std::function<void()>> faults = {
        {"kill", [&] { Kill(); }},
        {"kill at commit",
         [&] {
           TrapCommit(Fault::kBlackHole);
           Kill();
         }},
        {"source crash", [&] { Restart(source, StopMode::kCrash); }},
        {"source restart", [&] { Restart(source, StopMode::kFast); }},
        {"target crash", [&] { Restart(target, StopMode::kCrash); }},
        {"target restart", [&] { Restart(target, StopMode::kFast); }},
        {"source link broken", [&] { BreakConnections(to_source); }},
        {"target link broken", [&] { BreakConnections(to_target); }},
        {"link stalled", [&] { Stall(Below(2) == 0 ? to_source : to_target); }},
        {"link broken at commit", [&] { ExpectReconnect([&] { TrapCommit(RandomFault()); }); }},
        {"second process", [&] { EXPECT_THAT(CatchUp({}, 1), Names("another pgbarge process")); }},
        {"spill limit", [&] { FillSpillDirectory(/*by_flag=*/true); }},
        {"full disk", [&] { FillSpillDirectory(/*by_flag=*/false); }},
        {"damaged spill file", [&] { DamageSpillFile(); }},
    };
    if (GetParam() > 1) faults["kill with readers"] = [&] { KillWhileReadingAhead(); };
    return faults;
  }

  std::mt19937_64 random_ = SeededRandom();
  std::unique_ptr<Program> program_;
  std::atomic<int64_t> writes_ = 0;
  std::atomic<int64_t> reads_ = 0;
};

// Each fault strikes at least once. PGBARGE_SOAK_SECONDS makes it go on.
TEST_P(SoakTest, TablesEndEqual) {
  const char* seconds = std::getenv("PGBARGE_SOAK_SECONDS");
  const absl::Time end =
      MonotonicNow() + absl::Seconds(seconds != nullptr ? std::stoi(seconds) : 0);
  const auto by_name = Faults();
  std::vector<std::pair<std::string, std::function<void()>>> faults(by_name.begin(), by_name.end());
  int rounds = 0;
  {
    const std::array threads = {StartRandomWriter(), StartRandomWriter(), StartRandomWriter(),
                                StartReader()};
    for (; (rounds == 0 || MonotonicNow() < end) && !HasFailure(); ++rounds) {
      absl::c_shuffle(faults, random_);
      for (const auto& [name, strike] : faults) {
        std::cout << absl::FormatTime("%T ", absl::Now(), absl::LocalTimeZone()) << name
                  << std::endl;
        strike();
        // Half of the faults meet a process that is still catching up.
        if (Below(2) == 0) WaitUntilApplied(*program_);
        // Crashes reset the statistics by which autovacuum would start.
        for (Database* side : {&source, &target})
          side->Sql("VACUUM (TRUNCATE false) account, ledger, item, bulk, wide");
      }
    }
  }
  WaitUntilApplied(*program_);
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT count(*) > 0 FROM pgbarge.writers"), GetParam() > 1 ? "t" : "f");
  EXPECT_GT(writes_, 0);
  EXPECT_GT(reads_, 0);
  std::cout << "soak: " << rounds * faults.size() << " faults of " << faults.size() << " kinds, "
            << writes_ << " writes, " << reads_ << " checks of the invariant\n";
}

INSTANTIATE_TEST_SUITE_P(Writers, SoakTest, ::testing::Values(1, 3));

}  // namespace
}  // namespace pgbarge::test::soak_test
