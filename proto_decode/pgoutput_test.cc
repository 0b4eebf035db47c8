// On bytes from a real server. testdata/capture.sql has the statements behind them.
#include "proto_decode/pgoutput.h"

#include <fstream>
#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/testing.h"

namespace pgbarge::proto {
namespace {

using ::testing::ElementsAre;

constexpr uint32_t kKeyedOid = 0x4003;
constexpr uint32_t kBagOid = 0x400c;
constexpr uint32_t kStreamedXid = 763;

std::string Show(const Tuple& tuple) {
  return absl::StrJoin(tuple, " ", [](std::string* out, Value value) {
    absl::StrAppend(out, std::string(1, static_cast<char>(value.kind)),
                    absl::CHexEscape(value.bytes));
  });
}

class CapturedTest : public ::testing::Test {
 protected:
  struct Captured {
    std::string bytes;
    DecodeContext context;
  };

  CapturedTest() {
    std::ifstream file("proto_decode/testdata/messages.txt");
    DecodeContext context = {.parallel_streaming = true};
    for (std::string hex; file >> hex;) {
      const char tag =
          captured_.emplace_back(Captured{absl::HexStringToBytes(hex), context}).bytes[0];
      if (tag == 'S' || tag == 'E') context.in_stream_block = tag == 'S';
    }
  }

  // Every message of type T, in order.
  template <typename T>
  std::vector<T> All() const {
    std::vector<T> messages;
    for (const auto& [bytes, context] : captured_) {
      const Message message = Must(Decode(bytes, context));
      if (const T* wanted = std::get_if<T>(&message)) messages.push_back(*wanted);
    }
    return messages;
  }

  std::vector<Captured> captured_;
};

TEST_F(CapturedTest, CoversEveryMessageType) {
  std::set<size_t> types;
  for (const auto& [bytes, context] : captured_) types.insert(Must(Decode(bytes, context)).index());
  EXPECT_EQ(types.size(), std::variant_size_v<Message>);
}

TEST_F(CapturedTest, EveryTruncationAndExtensionIsDataLoss) {
  for (const auto& [bytes, context] : captured_) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      // In an allocation of its own, so that a sanitizer sees a read past its end.
      const std::vector<char> cut(bytes.data(), bytes.data() + size);
      EXPECT_TRUE(absl::IsDataLoss(Decode({cut.data(), size}, context).status()))
          << bytes[0] << size;
    }
    EXPECT_TRUE(absl::IsDataLoss(Decode(bytes + '\0', context).status())) << bytes[0];
  }
}

TEST_F(CapturedTest, TransactionBoundaries) {
  const absl::Time time =
      absl::FromCivil(absl::CivilSecond(2026, 1, 2, 3, 4, 5), absl::UTCTimeZone()) +
      absl::Microseconds(6);
  const Begin begin = All<Begin>().at(0);
  EXPECT_EQ(begin.commit_lsn, Lsn(0x17AAC90));
  EXPECT_EQ(begin.commit_time, time);
  EXPECT_EQ(begin.xid, 760U);
  const Commit commit = All<Commit>().at(0);
  EXPECT_EQ(commit.commit_lsn, begin.commit_lsn);
  EXPECT_EQ(commit.end_lsn, Lsn(0x17AAEE0));
  EXPECT_EQ(commit.commit_time, time);
  const Origin origin = All<Origin>().at(0);
  EXPECT_EQ(origin.commit_lsn.ToString(), "A/B");
  EXPECT_EQ(origin.name, "upstream");
}

TEST_F(CapturedTest, RelationsAndTypes) {
  const Type type = All<Type>().at(0);
  EXPECT_EQ(absl::StrCat(type.schema, ".", type.name), "public.mood");
  const Relation keyed = All<Relation>().at(0);
  EXPECT_EQ(keyed.oid, kKeyedOid);
  EXPECT_EQ(absl::StrCat(keyed.schema, ".", keyed.name), "public.keyed");
  EXPECT_EQ(keyed.identity, ReplicaIdentity::kDefault);
  std::vector<std::string> columns;
  for (const Relation::Column& column : keyed.columns) {
    columns.push_back(absl::StrCat(column.is_key ? "*" : "", column.name, " ", column.type_oid, " ",
                                   column.type_modifier));
  }
  EXPECT_THAT(columns, ElementsAre("*id 23 -1", absl::StrCat("m ", type.oid, " -1"),
                                   "body 1043 5004", "acl 1033 -1"));
  EXPECT_EQ(All<Relation>().at(1).identity, ReplicaIdentity::kFull);
}

TEST_F(CapturedTest, Rows) {
  const Insert insert = All<Insert>().at(0);
  EXPECT_EQ(insert.relation_oid, kKeyedOid);
  EXPECT_EQ(insert.new_row.size(), 4U);
  EXPECT_EQ(Show(insert.new_row), R"(b\x00\x00\x00\x02 bup n t=r/pg_monitor)");

  const std::vector<Update> updates = All<Update>();
  EXPECT_EQ(updates.at(0).old_kind, OldRow::kAbsent);
  EXPECT_EQ(Show(updates.at(0).new_row), R"(b\x00\x00\x00\x01 n u n)");
  EXPECT_EQ(updates.at(1).old_kind, OldRow::kKey);
  EXPECT_EQ(Show(updates.at(1).old_row), R"(b\x00\x00\x00\x01 n n n)");
  EXPECT_EQ(updates.at(2).old_kind, OldRow::kFull);
  EXPECT_EQ(Show(updates.at(2).old_row), "bold");
  EXPECT_EQ(Show(updates.at(2).new_row), "b");

  const std::vector<Delete> deletes = All<Delete>();
  EXPECT_EQ(Show(deletes.at(0).old_row), R"(b\x00\x00\x00\x03 n n n)");
  EXPECT_EQ(deletes.at(1).old_kind, OldRow::kFull);

  std::string storage(insert.new_row.byte_size(), '\0');
  const Tuple copy = insert.new_row.CopyTo(storage.data());
  EXPECT_EQ(Show(copy), Show(insert.new_row));
  EXPECT_EQ((*copy.begin()).bytes.data(), &storage[5]);
}

TEST_F(CapturedTest, TruncatesAndLogicalMessages) {
  const std::vector<Truncate> truncates = All<Truncate>();
  EXPECT_THAT(truncates.at(0).relation_oids, ElementsAre(kKeyedOid, kBagOid));
  EXPECT_TRUE(truncates.at(0).restart_identity && !truncates.at(0).cascade);
  EXPECT_TRUE(truncates.at(1).cascade && !truncates.at(1).restart_identity);
  const LogicalMessage message = All<LogicalMessage>().at(0);
  EXPECT_TRUE(message.transactional);
  EXPECT_EQ(message.prefix, "app");
  EXPECT_EQ(message.content, absl::string_view("\0\xff", 2));
}

TEST_F(CapturedTest, Streams) {
  const std::vector<StreamStart> starts = All<StreamStart>();
  EXPECT_EQ(starts.at(0).xid, kStreamedXid);
  EXPECT_TRUE(starts.at(0).first_block && !starts.at(1).first_block);
  EXPECT_EQ(All<Delete>().back().xid, kStreamedXid + 1);
  EXPECT_EQ(All<LogicalMessage>().back().xid, kStreamedXid);
  const StreamAbort abort = All<StreamAbort>().at(0);
  EXPECT_EQ(abort.xid, kStreamedXid);
  EXPECT_EQ(abort.subxid, kStreamedXid + 1);
  EXPECT_EQ(abort.abort_lsn, Lsn(0x17AB3A8));
  const StreamCommit commit = All<StreamCommit>().at(0);
  EXPECT_EQ(commit.xid, kStreamedXid);
  EXPECT_EQ(commit.commit.end_lsn, Lsn(0x17ABD50));
}

TEST_F(CapturedTest, TwoPhase) {
  const Prepare prepare = All<Prepare>().at(0);
  EXPECT_EQ(prepare.gid, "kept");
  EXPECT_EQ(prepare.xid, 761U);
  EXPECT_EQ(All<BeginPrepare>().at(0).lsn, prepare.lsn);
  EXPECT_EQ(All<CommitPrepared>().at(0).lsn, prepare.end_lsn);
  EXPECT_EQ(All<StreamPrepare>().at(0).gid, "streamed");
  const RollbackPrepared rollback = All<RollbackPrepared>().at(0);
  EXPECT_EQ(rollback.gid, "undone");
  EXPECT_EQ(rollback.prepare_end_lsn, All<Prepare>().at(1).end_lsn);
  EXPECT_LT(rollback.prepare_time, rollback.rollback_time);
}

TEST(DecodeTest, StreamAbortIsShorterWithoutParallelStreaming) {
  const std::string bytes = absl::HexStringToBytes("41000002fb000002fc");
  EXPECT_EQ(std::get<StreamAbort>(Must(Decode(bytes))).subxid, kStreamedXid + 1);
}

TEST(DecodeTest, NamesWhatIsMalformed) {
  for (const auto& [hex, problem] :
       std::map<std::string, std::string>{{"5a", "type is unknown"},
                                          {"49000000014b0000", "new row is missing"},
                                          {"44000000014e0000", "old row is missing"},
                                          {"49000000014e000178", "unknown kind"},
                                          {"49000000014e000174ffffffff", "cut short"},
                                          {"54ffffffff00", "cut short"},
                                          {"540000000004", "unknown flags"},
                                          {"52000000010000780000", "replica identity"}}) {
    EXPECT_THAT(Decode(absl::HexStringToBytes(hex)).status(),
                StatusIs(absl::StatusCode::kDataLoss, problem));
  }
}

}  // namespace
}  // namespace pgbarge::proto
