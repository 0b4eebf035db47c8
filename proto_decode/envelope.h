// The messages of the streaming replication protocol, which wrap those of pgoutput. Each is the
// content of one CopyData message.
#ifndef PGBARGE_PROTO_DECODE_ENVELOPE_H_
#define PGBARGE_PROTO_DECODE_ENVELOPE_H_

#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "proto_decode/lsn.h"

namespace pgbarge::proto {

// One pgoutput message. In logical replication its two LSNs are not monotonic, and are 0/0 for some
// messages.
struct XLogData {
  Lsn start_lsn;
  Lsn end_lsn;
  absl::Time send_time;
  absl::string_view message;  // One pgoutput message. Borrows from the decoded bytes.
};

struct Keepalive {
  Lsn sent_lsn;  // Every commit that ends at or before this has been sent.
  absl::Time send_time;
  bool reply_wanted = false;
};

using Envelope = std::variant<XLogData, Keepalive>;

// Decodes one message from the server. DataLoss if it is truncated, too long or malformed.
absl::StatusOr<Envelope> DecodeEnvelope(absl::string_view bytes);

// The standby status update that the client sends to the server.
struct StatusUpdate {
  Lsn write_lsn;
  Lsn flush_lsn;  // Advances the slot's confirmed_flush_lsn. The server ignores 0/0.
  Lsn apply_lsn;
  absl::Time send_time;
  bool reply_wanted = false;
};

std::string EncodeStatusUpdate(const StatusUpdate& update);

}  // namespace pgbarge::proto

#endif  // PGBARGE_PROTO_DECODE_ENVELOPE_H_
