// A workload of bank transfers, for tests that inject faults.
#ifndef PGBARGE_TESTS_HARNESS_TRANSFER_WORKLOAD_H_
#define PGBARGE_TESTS_HARNESS_TRANSFER_WORKLOAD_H_

#include <cstdint>
#include <memory>
#include <thread>

#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test {

// A replication whose rows show whether a transaction is lost, repeated or applied in part. After
// each whole transaction, the balances sum to 0, and account 1 holds the length of the ledger,
// which has no key.
class BankTest : public ReplicationTest {
 protected:
  static constexpr const char* kTransfers = "CALL transfers(50)";

  explicit BankTest(sandbox::Cluster& target_cluster = TargetCluster());

  // Runs until it is destroyed or the source goes away.
  std::jthread StartWriter();
  int64_t LedgerLength();
  // Watches the target get `count` more ledger rows, and never show a part of a transaction.
  void WatchProgress(Program& program, int64_t count);
  void WaitUntilBlocked();

  // Flags that lead through the proxies, and soon give up on a silent connection.
  Flags ViaProxies() const;
  void WaitUntilSprung(const Proxy& proxy, Program& program);

  // Selects "0|0" from a state that the source had.
  static constexpr const char* kInvariant = R"(
      SELECT sum(balance), sum(balance) FILTER (WHERE id = 1) - (SELECT count(*) FROM ledger)
      FROM account)";

  Proxy to_source{source};
  Proxy to_target{target};
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_TRANSFER_WORKLOAD_H_
