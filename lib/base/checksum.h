// A short hash that is the same in every build, for generated names and other stored results.
#ifndef PGBARGE_LIB_BASE_CHECKSUM_H_
#define PGBARGE_LIB_BASE_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

// Returns the 32-bit FNV-1a hash of `bytes`, or of `bytes` after those that gave `hash`.
inline uint32_t Checksum(absl::string_view bytes, uint32_t hash = 2166136261) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 16777619;
  return hash;
}

// Returns Checksum() as eight hexadecimal digits.
inline std::string ShortChecksum(absl::string_view text) {
  return absl::StrFormat("%08x", Checksum(text));
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_CHECKSUM_H_
