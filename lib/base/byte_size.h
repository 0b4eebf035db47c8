// Parses and prints sizes such as "64MB".
#ifndef PGBARGE_LIB_BASE_BYTE_SIZE_H_
#define PGBARGE_LIB_BASE_BYTE_SIZE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = kKiB * kKiB;
inline constexpr uint64_t kTiB = kMiB * kMiB;

// Reads "64MB", "64 MiB", "64m", "1.5GB" or a count of bytes, in any letter case.
// Units are powers of 1024, as in PostgreSQL.
absl::StatusOr<uint64_t> ParseByteSize(absl::string_view text);

// "512 B", "1.5 kB", "256 MB".
std::string FormatByteSize(uint64_t bytes);

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_BYTE_SIZE_H_
