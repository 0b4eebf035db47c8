// libFuzzer target: no input may crash the decoders or yield a view outside the input.
#include <cstdint>
#include <cstdlib>

#include "proto_decode/envelope.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::proto {
namespace {

void CheckInside(absl::string_view part, absl::string_view whole) {
  if (!part.empty() && (part.begin() < whole.begin() || part.end() > whole.end())) std::abort();
}

void CheckTuple(const Tuple& tuple, absl::string_view input) {
  size_t count = 0;
  for (const Value value : tuple) {
    CheckInside(value.bytes, input);
    ++count;
  }
  if (count != tuple.size()) std::abort();
}

void CheckMessage(absl::string_view input, DecodeContext context) {
  const absl::StatusOr<Message> message = Decode(input, context);
  if (!message.ok()) return;
  std::visit(
      [&](const auto& fields) {
        if constexpr (requires { fields.old_row; }) CheckTuple(fields.old_row, input);
        if constexpr (requires { fields.new_row; }) CheckTuple(fields.new_row, input);
        if constexpr (requires { fields.name; }) CheckInside(fields.name, input);
        if constexpr (requires { fields.content; }) CheckInside(fields.content, input);
        if constexpr (requires { fields.gid; }) CheckInside(fields.gid, input);
      },
      *message);
}

void CheckInput(absl::string_view input) {
  CheckMessage(input, {});
  CheckMessage(input, {.in_stream_block = true, .parallel_streaming = true});
  const absl::StatusOr<Envelope> envelope = DecodeEnvelope(input);
  if (!envelope.ok()) return;
  if (const auto* data = std::get_if<XLogData>(&*envelope)) CheckInside(data->message, input);
}

}  // namespace
}  // namespace pgbarge::proto

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  pgbarge::proto::CheckInput({reinterpret_cast<const char*>(data), size});
  return 0;
}
