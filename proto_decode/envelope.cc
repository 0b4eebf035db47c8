#include "proto_decode/envelope.h"

#include "lib/base/status.h"
#include "proto_decode/cursor.h"

namespace pgbarge::proto {

absl::StatusOr<Envelope> DecodeEnvelope(absl::string_view bytes) {
  Cursor in(bytes);
  Envelope envelope;
  switch (in.ReadChar()) {
    case 'w':
      envelope = XLogData{.start_lsn = in.ReadLsn(),
                          .end_lsn = in.ReadLsn(),
                          .send_time = in.ReadTime(),
                          .message = in.ReadRest()};
      break;
    case 'k':
      envelope = Keepalive{
          .sent_lsn = in.ReadLsn(), .send_time = in.ReadTime(), .reply_wanted = in.ReadBool()};
      break;
    default:
      in.Fail("its type is unknown");
  }
  RETURN_IF_ERROR(in.Finish("replication"));
  return envelope;
}

std::string EncodeStatusUpdate(const StatusUpdate& update) {
  std::string bytes = "r";
  for (const Lsn lsn : {update.write_lsn, update.flush_lsn, update.apply_lsn}) {
    AppendBigEndian(lsn.value(), bytes);
  }
  AppendBigEndian<uint64_t>(absl::ToInt64Microseconds(update.send_time - kPostgresEpoch), bytes);
  bytes.push_back(update.reply_wanted ? 1 : 0);
  return bytes;
}

}  // namespace pgbarge::proto
