// cdc::Stream(), as an outside program uses it.
#include "lib/cdc/stream.h"

#include "absl/strings/str_cat.h"
#include "lib/base/testing.h"
#include "tests/harness/database.h"

namespace pgbarge::test::stream_test {
namespace {

using ::testing::ElementsAre;

// Keeps its transactions, and reads them only afterwards.
class KeepingSink : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& transaction) override {
    transactions.push_back(transaction);
    return absl::OkStatus();
  }
  absl::StatusOr<Lsn> Flush(Lsn position) override { return durable ? position : Lsn(); }

  // For each transaction, the first value of its first row, and its number of rows.
  std::vector<std::string> Summaries() const {
    std::vector<std::string> summaries;
    for (const cdc::Transaction& transaction : transactions) {
      std::string first;
      int count = 0;
      Must(transaction.changes->ForEach([&](const cdc::Change& change) {
        if (count++ == 0) first = std::string((*change.new_row.begin()).bytes);
        return absl::OkStatus();
      }));
      if (count > 0) summaries.push_back(absl::StrCat(first, "*", count));
    }
    return summaries;
  }

  bool durable = true;
  std::vector<cdc::Transaction> transactions;
};

class StreamTest : public ::testing::Test {
 protected:
  StreamTest() {
    source_.Sql(R"(CREATE TABLE t (v text); CREATE PUBLICATION p FOR TABLE t;
                   SELECT pg_create_logical_replication_slot('s', 'pgoutput'))");
  }

  std::vector<std::string> Read(Lsn end, bool durable) {
    KeepingSink sink;
    sink.durable = durable;
    source_.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
    Must(cdc::Stream({.source = source_.Uri(),
                      .slot = "s",
                      .publication = "p",
                      .end = end,
                      .memory_limit = 1 << 20},
                     sink));
    return sink.Summaries();
  }

  Database source_{SourceCluster()};
};

TEST_F(StreamTest, DeliversInCommitOrderAndRepeatsWhatWasNotDurable) {
  pg::Connection other = source_.Connect();
  Must(other.Run("BEGIN; INSERT INTO t SELECT 'began first' FROM generate_series(1, 50000)"));
  source_.Sql("INSERT INTO t SELECT 'committed first' FROM generate_series(1, 40000)");
  const Lsn between = source_.WalPosition();
  Must(other.Run("COMMIT"));
  const Lsn end = source_.WalPosition();

  EXPECT_THAT(Read(end, /*durable=*/false),
              ElementsAre("committed first*40000", "began first*50000"));
  EXPECT_THAT(Read(between, /*durable=*/true), ElementsAre("committed first*40000"));
  EXPECT_THAT(Read(end, /*durable=*/true), ElementsAre("began first*50000"));
  EXPECT_THAT(Read(end, /*durable=*/true), ElementsAre());
}

TEST_F(StreamTest, EndInsideACommitRecordLosesNothing) {
  source_.Sql("INSERT INTO t VALUES ('a')");
  const Lsn end = Must(Lsn::Parse(source_.Sql(R"(
      SELECT max(lsn) FROM pg_logical_slot_peek_binary_changes(
          's', NULL, NULL, 'proto_version', '1', 'publication_names', 'p'))")));
  EXPECT_THAT(Read(Lsn(end.value() - 1), /*durable=*/true), ElementsAre());
  EXPECT_THAT(Read(end, /*durable=*/true), ElementsAre("a*1"));
}

TEST_F(StreamTest, SinkErrorEndsTheStream) {
  struct FailingSink : KeepingSink {
    absl::Status Write(const cdc::Transaction& /*transaction*/) override {
      return absl::ResourceExhaustedError("full");
    }
  } sink;
  source_.Sql("INSERT INTO t VALUES ('a')");
  EXPECT_EQ(cdc::Stream({.source = source_.Uri(), .slot = "s", .publication = "p"}, sink),
            absl::ResourceExhaustedError("full"));
  EXPECT_THAT(Read(source_.WalPosition(), /*durable=*/true), ElementsAre("a*1"));
}

}  // namespace
}  // namespace pgbarge::test::stream_test
