// MessageSpooler and TransactionAssembler together, on message orders that a server produces only
// by chance.
#include <deque>
#include <map>

#include "absl/strings/str_cat.h"
#include "lib/base/big_endian.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/testing.h"
#include "lib/cdc/assemble/transaction_assembler.h"
#include "lib/cdc/receive/message_spooler.h"
#include "lib/cdc/receive/sql_reader.h"

namespace pgbarge::cdc {
namespace {

using ::testing::ElementsAre;
using Messages = std::vector<std::string>;

template <typename T>
std::string Int(uint64_t value) {
  std::string bytes;
  AppendBigEndian(static_cast<T>(value), bytes);
  return bytes;
}
std::string U8(uint64_t value) { return Int<uint8_t>(value); }
std::string U32(uint64_t value) { return Int<uint32_t>(value); }
std::string U64(uint64_t value) { return Int<uint64_t>(value); }
std::string Xid(uint32_t xid) { return xid == 0 ? "" : U32(xid); }

// A commit record is 10 bytes long.
std::string Positions(uint64_t lsn) { return U8(0) + U64(lsn) + U64(lsn + 10) + U64(0); }
std::string Begin(uint64_t lsn) { return "B" + U64(lsn) + U64(0) + U32(1); }
std::string Commit(uint64_t lsn) { return "C" + Positions(lsn); }
std::string Start(uint32_t xid, bool first) { return "S" + U32(xid) + U8(first ? 1 : 0); }
std::string Stop() { return "E"; }
std::string StreamCommit(uint32_t xid, uint64_t lsn) { return "c" + U32(xid) + Positions(lsn); }
std::string Abort(uint32_t xid, uint32_t subxid) { return "A" + U32(xid) + U32(subxid); }
// There is one table, with one column. Its name tells its definitions apart.
std::string Relation(const std::string& name, uint32_t xid = 0) {
  return absl::StrCat("R", Xid(xid), U32(7), "s", U8(0), name, U8(0), "d", Int<uint16_t>(1), U8(1),
                      "c", U8(0), U32(25), U32(0));
}
std::string Insert(const std::string& value, uint32_t xid = 0) {
  return absl::StrCat("I", Xid(xid), U32(7), "N", Int<uint16_t>(1), "t", U32(value.size()), value);
}
std::string LargeInsert(char letter, uint32_t xid) {
  return Insert(std::string(kMiB, letter), xid);
}

constexpr const char* kRestart = "not a message, but a change of gear";

// Is the sink too. Each call of the sink lets the next round of messages arrive.
class AssemblyTest : public ::testing::Test, public Sink {
 protected:
  absl::Status Play(std::deque<Messages> rounds, uint64_t end = 1000) {
    rounds_ = std::move(rounds);
    spooler_.emplace(spool_, *tables_, Lsn(1), Lsn(end));
    Arrive();
    TransactionAssembler assembler(queue_, tables_, *this, [&](const std::vector<uint32_t>& xids) {
      std::vector<XidStatus> statuses;
      statuses.reserve(xids.size());
      for (const uint32_t xid : xids) statuses.push_back(statuses_[xid]);
      return statuses;
    });
    return assembler.Run({});
  }

  absl::Status Write(const Transaction& transaction) override {
    return Log(absl::StrCat("write@", transaction.commit_lsn.value()), *transaction.changes);
  }
  absl::StatusOr<Lsn> Flush(Lsn position) override {
    flushes_.push_back(position.value());
    return position + overclaim_;
  }
  bool AcceptsEarly() const override { return accepts_early_; }
  absl::Status WriteEarly(uint32_t /*xid*/, const Changes& part) override {
    return Log("early", part);
  }
  absl::Status FinishEarly(const Transaction& transaction, const Changes& rest) override {
    RETURN_IF_ERROR(Log("finish", rest));
    return Log("whole", *transaction.changes);
  }
  absl::Status AbandonEarly() override {
    calls_.emplace_back("abandon");
    return absl::OkStatus();
  }

  std::map<uint32_t, XidStatus> statuses_;  // In progress unless set.
  bool accepts_early_ = false;
  uint64_t overclaim_ = 0;
  std::vector<std::string> calls_;
  std::vector<uint64_t> flushes_;
  ReceiveQueue queue_{Lsn(1), Lsn(1)};

 private:
  absl::Status Log(std::string call, const Changes& changes) {
    RETURN_IF_ERROR(changes.ForEach([&](const Change& change) {
      absl::StrAppend(&call, " ", change.table->name, ":",
                      (*change.new_row.begin()).bytes.substr(0, 1));
      return absl::OkStatus();
    }));
    calls_.push_back(call);
    Arrive();
    return absl::OkStatus();
  }

  void Arrive() {
    if (rounds_.empty()) return;
    for (const std::string& message : rounds_.front()) {
      if (message == kRestart) {
        spooler_->Restart();
      } else if (absl::Status status = spooler_->Record(message); !status.ok()) {
        queue_.Put({.end = std::move(status)});
      }
    }
    rounds_.pop_front();
    if (rounds_.empty()) spooler_->Advance(Lsn(1000));
    queue_.Put(spooler_->TakeBatch());
    Must(spool_.SpillExcess());
  }

  spool::Spool spool_ = Must(spool::Spool::Open(kMiB, ::testing::TempDir()));
  std::shared_ptr<TableRegistry> tables_ = std::make_shared<TableRegistry>();
  std::optional<MessageSpooler> spooler_;
  std::deque<Messages> rounds_;
};

TEST_F(AssemblyTest, InterleavedTransactionsComeInCommitOrder) {
  ASSERT_OK(
      Play({{Start(10, true),  Relation("t", 10), Insert("a", 10),
             Stop(),  //
             Start(20, true),  Relation("t", 20), Insert("b", 20),
             Stop(),  //
             Start(30, true),  Relation("t", 30), Insert("x", 30),
             Stop(),  //
             Begin(100),       Relation("t"),     Insert("c"),
             Commit(100),  //
             Start(10, false), Insert("d", 10),
             Stop(),  //
             Abort(30, 30),    Abort(99, 99),     StreamCommit(20, 110), StreamCommit(10, 120)}}));
  EXPECT_THAT(calls_, ElementsAre("write@100 t:c", "write@110 t:b", "write@120 t:a t:d"));
  EXPECT_EQ(queue_.durable(), Lsn(1000));
}

TEST_F(AssemblyTest, RolledBackSubtransactionsAreLeftOutWhetherAnnouncedOrNot) {
  statuses_[12] = XidStatus::kAborted;
  ASSERT_OK(
      Play({{Start(10, true), Relation("t", 12), Insert("x", 12), Insert("a", 10), Insert("y", 11),
             Insert("b", 13), Stop(), Abort(10, 11), StreamCommit(10, 100)}}));
  EXPECT_THAT(calls_, ElementsAre("write@100 t:a t:b"));
}

TEST_F(AssemblyTest, StreamedDefinitionIsPrivateUntilItsCommit) {
  ASSERT_OK(Play({{Begin(100), Relation("old"), Insert("a"), Commit(100),          //
                   Start(10, true), Relation("new", 10), Insert("b", 10), Stop(),  //
                   Begin(110), Insert("c"), Commit(110), StreamCommit(10, 120),    //
                   Begin(130), Insert("d"), Commit(130)}}));
  EXPECT_THAT(calls_, ElementsAre("write@100 old:a", "write@110 old:c", "write@120 new:b",
                                  "write@130 new:d"));
}

TEST_F(AssemblyTest, StreamedDefinitionDoesNotReplaceANewerOne) {
  ASSERT_OK(Play({{Start(10, true), Relation("old", 11), Insert("x", 11), Stop(), Abort(10, 11),
                   Begin(100), Relation("new"), Insert("a"), Commit(100), StreamCommit(10, 110),
                   Begin(120), Insert("b"), Commit(120)}}));
  EXPECT_THAT(calls_, ElementsAre("write@100 new:a", "write@110", "write@120 new:b"));
}

TEST_F(AssemblyTest, EndInsideACommitRecordLeavesThatTransactionForLater) {
  ASSERT_OK(Play({{Begin(100), Relation("t"), Insert("a"), Commit(100),  //
                   Begin(110), Insert("b"), Commit(110)}},
                 /*end=*/115));
  EXPECT_THAT(calls_, ElementsAre("write@100 t:a"));
  EXPECT_EQ(queue_.durable(), Lsn(110));
}

TEST_F(AssemblyTest, EarlyPartsFollowTheCommitsThatArrivedBeforeThem) {
  accepts_early_ = true;
  statuses_ = {{10, XidStatus::kCommitted}, {11, XidStatus::kAborted}};
  ASSERT_OK(Play({{Start(20, true), Relation("t", 20), LargeInsert('x', 20), LargeInsert('x', 20),
                   Stop(), Start(10, true), Relation("t", 10), LargeInsert('a', 10), Stop()},
                  {Begin(100), Relation("t"), Insert("b"), Commit(100),  //
                   Start(10, false), Insert("y", 11), Insert("c", 10)},
                  {},
                  {Insert("d", 10), Stop(), StreamCommit(10, 110)}}));
  EXPECT_THAT(calls_, ElementsAre("early t:a", "write@100 t:b", "early t:c", "finish t:d",
                                  "whole t:a t:c t:d"));
}

TEST_F(AssemblyTest, EarlyTransactionBeyondTheEndIsAbandoned) {
  accepts_early_ = true;
  statuses_[10] = XidStatus::kCommitted;
  ASSERT_OK(Play({{Start(10, true), Relation("t", 10), LargeInsert('a', 10), Stop()},
                  {Begin(100), Relation("t"), Insert("b"), Commit(100), StreamCommit(10, 200)}},
                 /*end=*/150));
  EXPECT_THAT(calls_, ElementsAre("early t:a", "write@100 t:b", "abandon"));
  EXPECT_EQ(queue_.durable(), Lsn(150));
}

TEST_F(AssemblyTest, SinkCannotConfirmWhatItWasNotGiven) {
  overclaim_ = 1;
  EXPECT_TRUE(absl::IsInternal(Play({{}})));
  EXPECT_EQ(queue_.durable(), Lsn(1));
}

class MisplacedMessageTest : public AssemblyTest, public ::testing::WithParamInterface<Messages> {};

TEST_P(MisplacedMessageTest, IsDataLoss) {
  EXPECT_TRUE(absl::IsDataLoss(Play({GetParam()})));
  EXPECT_THAT(calls_, ElementsAre());
}

INSTANTIATE_TEST_SUITE_P(, MisplacedMessageTest,
                         ::testing::Values(Messages{Commit(100)}, Messages{Begin(100), Begin(110)},
                                           Messages{Relation("t"), Insert("a")},
                                           Messages{Begin(100), Insert("a")},
                                           Messages{Start(10, false)},
                                           Messages{Start(10, true), Stop(), Start(10, true)},
                                           Messages{Stop()}, Messages{StreamCommit(10, 100)},
                                           Messages{Begin(100), Relation("t"),
                                                    "I" + U32(7) + "N" + Int<uint16_t>(2) + "nn",
                                                    Commit(100)}));

// The second transaction arrives while the first is written, and nothing while the second is.
TEST_F(AssemblyTest, FlushWaitsOnlyForWhatHasArrivedAlready) {
  ASSERT_OK(Play({{Begin(100), Relation("t"), Insert("a"), Commit(100)},
                  {Begin(200), Insert("b"), Commit(200)},
                  {}}));
  EXPECT_THAT(flushes_, ElementsAre(210, 1000));
}

TEST_F(AssemblyTest, RestartVoidsWhatIsUnfinished) {
  accepts_early_ = true;
  statuses_[5] = XidStatus::kCommitted;
  ASSERT_OK(Play({{Start(5, true), Relation("t", 5), LargeInsert('a', 5), Stop(), Begin(100),
                   Relation("t"), Insert("b")},
                  {kRestart, Start(5, true), Relation("t", 5), LargeInsert('a', 5), Stop(),
                   Begin(100), Relation("t"), Insert("b"), Commit(100), StreamCommit(5, 200)}}));
  EXPECT_THAT(calls_, ElementsAre("early t:a", "abandon", "write@100 t:b", "write@200 t:a"));
}

TEST(SqlReaderTest, NeedsTheMinorVersionsThatFixedSlotAdvance) {
  for (const int version : {140018, 150013, 160009, 170005}) {
    EXPECT_FALSE(DecodesRangesSafely(version));
    EXPECT_TRUE(DecodesRangesSafely(version + 1));
  }
  EXPECT_TRUE(DecodesRangesSafely(180000));
}

}  // namespace
}  // namespace pgbarge::cdc
