// A bounds-checked reader for the fields of a replication protocol message.
#ifndef PGBARGE_PROTO_DECODE_CURSOR_H_
#define PGBARGE_PROTO_DECODE_CURSOR_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "lib/base/big_endian.h"
#include "proto_decode/lsn.h"
#include "proto_decode/tuple.h"

namespace pgbarge::proto {

// Timestamps on the wire are microseconds since this instant.
inline constexpr absl::Time kPostgresEpoch = absl::FromUnixSeconds(946'684'800);

// Reads the fields of one message and owns every bounds check. After the first problem all reads
// yield zeroes, so a decoder reads straight through and asks Finish() once.
class Cursor {
 public:
  explicit Cursor(absl::string_view message) : message_(message), rest_(message) {}

  bool ok() const { return problem_ == nullptr; }

  absl::string_view ReadBytes(size_t count) {
    if (count > rest_.size()) {
      Fail("it is cut short");
      return {};
    }
    const absl::string_view bytes(rest_.data(), count);
    rest_.remove_prefix(count);
    return bytes;
  }
  absl::string_view ReadRest() { return ReadBytes(rest_.size()); }

  char ReadChar() { return static_cast<char>(Read<uint8_t>()); }
  uint16_t ReadU16() { return Read<uint16_t>(); }
  uint32_t ReadU32() { return Read<uint32_t>(); }
  Lsn ReadLsn() { return Lsn(Read<uint64_t>()); }
  absl::Time ReadTime() {
    return kPostgresEpoch + absl::Microseconds(static_cast<int64_t>(Read<uint64_t>()));
  }
  // A byte that may have only the bits in `known` set.
  uint8_t ReadFlags(uint8_t known) {
    const auto flags = Read<uint8_t>();
    if ((flags & ~known) != 0) Fail("it has unknown flags");
    return flags;
  }
  bool ReadBool() { return ReadFlags(1) != 0; }
  absl::string_view ReadString();
  Tuple ReadTuple();

  void Fail(const char* problem) {
    if (ok()) problem_ = problem;
    rest_ = {};
  }

  // DataLoss on an earlier problem, or if bytes are left over.
  absl::Status Finish(absl::string_view protocol) {
    if (!rest_.empty()) Fail("it has extra bytes at its end");
    return ok() ? absl::OkStatus() : Error(protocol);
  }

 private:
  template <typename T>
  T Read() {
    const absl::string_view bytes = ReadBytes(sizeof(T));
    return bytes.empty() ? 0 : LoadBigEndian<T>(bytes.data());
  }
  absl::Status Error(absl::string_view protocol) const;

  absl::string_view message_;
  absl::string_view rest_;
  const char* problem_ = nullptr;
};

}  // namespace pgbarge::proto

#endif  // PGBARGE_PROTO_DECODE_CURSOR_H_
