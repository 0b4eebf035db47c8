#include "proto_decode/envelope.h"

#include "absl/strings/escaping.h"
#include "lib/base/testing.h"

namespace pgbarge::proto {
namespace {

using absl::HexStringToBytes;

// Captured from PostgreSQL 18.6.
constexpr absl::string_view kKeepalive = "6b00000000017abf080003067620ea2f7f00";
constexpr absl::string_view kDataHeader = "7700000000017abf0800000000017abf080003067620ea319a";
constexpr absl::string_view kInsert = "490000400c4e0001740000000165";

absl::Time SinceY2k(int64_t microseconds) {
  return absl::FromCivil(absl::CivilYear(2000), absl::UTCTimeZone()) +
         absl::Microseconds(microseconds);
}

TEST(EnvelopeTest, Keepalive) {
  const auto keepalive = std::get<Keepalive>(Must(DecodeEnvelope(HexStringToBytes(kKeepalive))));
  EXPECT_EQ(keepalive.sent_lsn, Lsn(0x17ABF08));
  EXPECT_EQ(keepalive.send_time, SinceY2k(851529358258047));
  EXPECT_FALSE(keepalive.reply_wanted);
}

TEST(EnvelopeTest, DataIsAViewOfTheInput) {
  const std::string bytes = HexStringToBytes(kDataHeader) + HexStringToBytes(kInsert);
  const auto data = std::get<XLogData>(Must(DecodeEnvelope(bytes)));
  EXPECT_EQ(data.start_lsn, Lsn(0x17ABF08));
  EXPECT_EQ(data.send_time, SinceY2k(851529358258586));
  EXPECT_EQ(data.message, HexStringToBytes(kInsert));
  EXPECT_EQ(data.message.end(), bytes.data() + bytes.size());
}

TEST(EnvelopeTest, EveryTruncationIsDataLoss) {
  for (const std::string& bytes : {HexStringToBytes(kKeepalive), HexStringToBytes(kDataHeader)}) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_TRUE(absl::IsDataLoss(DecodeEnvelope(bytes.substr(0, size)).status())) << size;
    }
  }
  EXPECT_TRUE(absl::IsDataLoss(DecodeEnvelope(HexStringToBytes(kKeepalive) + "x").status()));
  EXPECT_TRUE(absl::IsDataLoss(DecodeEnvelope("?").status()));
}

TEST(EnvelopeTest, StatusUpdate) {
  EXPECT_EQ(absl::BytesToHexString(EncodeStatusUpdate({.write_lsn = Lsn(0x100000003),
                                                       .flush_lsn = Lsn(2),
                                                       .apply_lsn = Lsn(1),
                                                       .send_time = SinceY2k(255),
                                                       .reply_wanted = true})),
            "72"
            "0000000100000003"
            "0000000000000002"
            "0000000000000001"
            "00000000000000ff"
            "01");
}

}  // namespace
}  // namespace pgbarge::proto
