#include "tests/harness/transfer_workload.h"

namespace pgbarge::test {

BankTest::BankTest(sandbox::Cluster& target_cluster)
    : ReplicationTest(SourceCluster(), target_cluster) {
  // Each row of a transfer has `width` times 32 bytes that hardly compress.
  source.Sql(R"(
      CREATE PROCEDURE transfers(count int, size int = 1, width int = 0) LANGUAGE plpgsql AS $$
      BEGIN FOR n IN 1..count LOOP
          INSERT INTO ledger SELECT n, (SELECT string_agg(md5(random()::text), '')
                                        FROM generate_series(g + 1, g + width))
          FROM generate_series(1, size) g;
          UPDATE account SET balance = balance + size WHERE id = 1;
          UPDATE account SET balance = balance - size WHERE id = 2 + n % 49;
          COMMIT;
      END LOOP; END $$)");
  Attach(R"(CREATE TABLE account (id int PRIMARY KEY, balance int);
            CREATE TABLE ledger (n int, memo text); ALTER TABLE ledger REPLICA IDENTITY FULL;
            INSERT INTO account SELECT generate_series(1, 50), 0)");
}

std::jthread BankTest::StartWriter() {
  return std::jthread([session = source.Connect()](const std::stop_token& stop) mutable {
    while (!stop.stop_requested() && session.Run(kTransfers).ok() &&
           session.Run("SELECT pg_sleep(0.005)").ok()) {
    }
  });
}

int64_t BankTest::LedgerLength() {
  return std::stoll(target.Sql("SELECT balance FROM account WHERE id = 1"));
}

void BankTest::WatchProgress(Program& program, int64_t count) {
  const int64_t goal = LedgerLength() + count;
  WaitUntil("progress", [&] {
    program.ExpectRunning();
    EXPECT_EQ(target.Sql(kInvariant), "0|0");
    return LedgerLength() >= goal;
  });
}

void BankTest::WaitUntilBlocked() { target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted"); }

Flags BankTest::ViaProxies() const {
  return {"--source=" + to_source.Uri(), "--target=" + to_target.Uri(), "--network-timeout=2s"};
}

void BankTest::WaitUntilSprung(const Proxy& proxy, Program& program) {
  WaitUntil("the trap", [&] {
    program.ExpectRunning();
    return proxy.HasSprung();
  });
}

}  // namespace pgbarge::test
