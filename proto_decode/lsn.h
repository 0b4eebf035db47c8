// The type for a log sequence number (LSN), PostgreSQL's pg_lsn.
#ifndef PGBARGE_PROTO_DECODE_LSN_H_
#define PGBARGE_PROTO_DECODE_LSN_H_

#include <compare>
#include <cstdint>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

// A position in the write-ahead log. The default, 0/0, comes before every real position.
class Lsn {
 public:
  constexpr Lsn() = default;
  constexpr explicit Lsn(uint64_t value) : value_(value) {}

  // Reads PostgreSQL's spelling, "16/B374D848", in either case and with spaces around it.
  static absl::StatusOr<Lsn> Parse(absl::string_view text);

  constexpr uint64_t value() const { return value_; }
  std::string ToString() const;

  // The position that many bytes of WAL later.
  friend constexpr Lsn operator+(Lsn lsn, uint64_t bytes) { return Lsn(lsn.value_ + bytes); }
  friend constexpr auto operator<=>(Lsn, Lsn) = default;
  friend std::ostream& operator<<(std::ostream& out, Lsn lsn) { return out << lsn.ToString(); }

 private:
  uint64_t value_ = 0;
};

}  // namespace pgbarge

#endif  // PGBARGE_PROTO_DECODE_LSN_H_
