#include "proto_decode/pgoutput.h"

#include "proto_decode/cursor.h"

// Braced initializers are evaluated left to right, so each one below lists fields in wire order.

namespace pgbarge::proto {
namespace {

Commit ReadCommit(Cursor& in) {
  in.ReadFlags(0);
  return {.commit_lsn = in.ReadLsn(), .end_lsn = in.ReadLsn(), .commit_time = in.ReadTime()};
}

Relation ReadRelation(Cursor& in, uint32_t xid) {
  Relation relation = {.xid = xid,
                       .oid = in.ReadU32(),
                       .schema = in.ReadString(),
                       .name = in.ReadString(),
                       .identity = static_cast<ReplicaIdentity>(in.ReadChar())};
  if (absl::string_view("dnfi").find(static_cast<char>(relation.identity)) ==
      absl::string_view::npos) {
    in.Fail("its replica identity is unknown");
  }
  for (uint16_t left = in.ReadU16(); left > 0 && in.ok(); --left) {
    relation.columns.push_back({.is_key = in.ReadBool(),
                                .name = in.ReadString(),
                                .type_oid = in.ReadU32(),
                                .type_modifier = static_cast<int32_t>(in.ReadU32())});
  }
  return relation;
}

bool IsOldRow(char marker) {
  return marker == static_cast<char>(OldRow::kKey) || marker == static_cast<char>(OldRow::kFull);
}

Tuple ReadNewRow(Cursor& in, char marker) {
  if (marker != 'N') in.Fail("its new row is missing");
  return in.ReadTuple();
}

Update ReadUpdate(Cursor& in, uint32_t xid) {
  Update update = {.xid = xid, .relation_oid = in.ReadU32()};
  char marker = in.ReadChar();
  if (IsOldRow(marker)) {
    update.old_kind = static_cast<OldRow>(marker);
    update.old_row = in.ReadTuple();
    marker = in.ReadChar();
  }
  update.new_row = ReadNewRow(in, marker);
  return update;
}

Delete ReadDelete(Cursor& in, uint32_t xid) {
  const uint32_t oid = in.ReadU32();
  const char marker = in.ReadChar();
  if (!IsOldRow(marker)) in.Fail("its old row is missing");
  return {.xid = xid,
          .relation_oid = oid,
          .old_kind = static_cast<OldRow>(marker),
          .old_row = in.ReadTuple()};
}

Truncate ReadTruncate(Cursor& in, uint32_t xid) {
  constexpr uint8_t kCascade = 1;
  constexpr uint8_t kRestartIdentity = 2;
  uint32_t left = in.ReadU32();
  const uint8_t flags = in.ReadFlags(kCascade | kRestartIdentity);
  Truncate truncate = {.xid = xid,
                       .cascade = (flags & kCascade) != 0,
                       .restart_identity = (flags & kRestartIdentity) != 0};
  for (; left > 0 && in.ok(); --left) truncate.relation_oids.push_back(in.ReadU32());
  return truncate;
}

StreamAbort ReadStreamAbort(Cursor& in, bool parallel_streaming) {
  StreamAbort abort = {.xid = in.ReadU32(), .subxid = in.ReadU32()};
  if (parallel_streaming) {
    abort.abort_lsn = in.ReadLsn();
    abort.abort_time = in.ReadTime();
  }
  return abort;
}

PreparedTransaction ReadPrepared(Cursor& in) {
  return {.lsn = in.ReadLsn(),
          .end_lsn = in.ReadLsn(),
          .time = in.ReadTime(),
          .xid = in.ReadU32(),
          .gid = in.ReadString()};
}

PreparedTransaction ReadFlagsAndPrepared(Cursor& in) {
  in.ReadFlags(0);
  return ReadPrepared(in);
}

RollbackPrepared ReadRollbackPrepared(Cursor& in) {
  in.ReadFlags(0);
  return {.prepare_end_lsn = in.ReadLsn(),
          .rollback_end_lsn = in.ReadLsn(),
          .prepare_time = in.ReadTime(),
          .rollback_time = in.ReadTime(),
          .xid = in.ReadU32(),
          .gid = in.ReadString()};
}

Message ReadMessage(Cursor& in, DecodeContext context) {
  const auto streamed_xid = [&] { return context.in_stream_block ? in.ReadU32() : 0; };
  switch (in.ReadChar()) {
    case 'B':
      return Begin{.commit_lsn = in.ReadLsn(), .commit_time = in.ReadTime(), .xid = in.ReadU32()};
    case 'C':
      return ReadCommit(in);
    case 'O':
      return Origin{.commit_lsn = in.ReadLsn(), .name = in.ReadString()};
    case 'R':
      return ReadRelation(in, streamed_xid());
    case 'Y':
      return Type{.xid = streamed_xid(),
                  .oid = in.ReadU32(),
                  .schema = in.ReadString(),
                  .name = in.ReadString()};
    case 'I':
      return Insert{.xid = streamed_xid(),
                    .relation_oid = in.ReadU32(),
                    .new_row = ReadNewRow(in, in.ReadChar())};
    case 'U':
      return ReadUpdate(in, streamed_xid());
    case 'D':
      return ReadDelete(in, streamed_xid());
    case 'T':
      return ReadTruncate(in, streamed_xid());
    case 'M':
      return LogicalMessage{.xid = streamed_xid(),
                            .transactional = in.ReadBool(),
                            .lsn = in.ReadLsn(),
                            .prefix = in.ReadString(),
                            .content = in.ReadBytes(in.ReadU32())};
    case 'S':
      return StreamStart{.xid = in.ReadU32(), .first_block = in.ReadBool()};
    case 'E':
      return StreamStop{};
    case 'c':
      return StreamCommit{.xid = in.ReadU32(), .commit = ReadCommit(in)};
    case 'A':
      return ReadStreamAbort(in, context.parallel_streaming);
    case 'b':
      return BeginPrepare{ReadPrepared(in)};
    case 'P':
      return Prepare{ReadFlagsAndPrepared(in)};
    case 'p':
      return StreamPrepare{ReadFlagsAndPrepared(in)};
    case 'K':
      return CommitPrepared{ReadFlagsAndPrepared(in)};
    case 'r':
      return ReadRollbackPrepared(in);
    default:
      in.Fail("its type is unknown");
      return {};
  }
}

}  // namespace

absl::StatusOr<Message> Decode(absl::string_view bytes, DecodeContext context) {
  Cursor in(bytes);
  absl::StatusOr<Message> message = ReadMessage(in, context);
  if (absl::Status status = in.Finish("pgoutput"); !status.ok()) message = std::move(status);
  return message;
}

}  // namespace pgbarge::proto
