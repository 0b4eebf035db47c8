#include "proto_decode/cursor.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace pgbarge::proto {

absl::string_view Cursor::ReadString() {
  const absl::string_view text = ReadBytes(rest_.find('\0'));
  ReadChar();
  return text;
}

Tuple Cursor::ReadTuple() {
  const uint16_t columns = ReadU16();
  const absl::string_view start = rest_;
  for (uint16_t i = 0; i < columns && ok(); ++i) {
    switch (static_cast<Value::Kind>(ReadChar())) {
      case Value::Kind::kNull:
      case Value::Kind::kUnchangedToast:
        break;
      case Value::Kind::kText:
      case Value::Kind::kBinary:
        ReadBytes(ReadU32());
        break;
      default:
        Fail("a value is of an unknown kind");
    }
  }
  return ok() ? Tuple({start.data(), start.size() - rest_.size()}, columns) : Tuple();
}

absl::Status Cursor::Error(absl::string_view protocol) const {
  return absl::DataLossError(absl::StrFormat("cannot decode %s message \"%s\" of %d bytes: %s",
                                             protocol, absl::CHexEscape(message_.substr(0, 1)),
                                             message_.size(), problem_));
}

}  // namespace pgbarge::proto
