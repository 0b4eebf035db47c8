// A short, stable hash for use in generated names.
#ifndef PGBARGE_LIB_BASE_CHECKSUM_H_
#define PGBARGE_LIB_BASE_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

// Returns the 32-bit FNV-1a hash of `text` as eight hexadecimal digits. Names that contain it are
// stored, so unlike a library's hash it must be the same in every build.
inline std::string ShortChecksum(absl::string_view text) {
  uint32_t hash = 2166136261;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 16777619;
  return absl::StrFormat("%08x", hash);
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_CHECKSUM_H_
