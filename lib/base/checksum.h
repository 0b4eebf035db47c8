#ifndef PGBARGE_LIB_BASE_CHECKSUM_H_
#define PGBARGE_LIB_BASE_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

// Eight hexadecimal digits that tell texts apart in names. Unlike a library's hash, they are the
// same in every build, as such names are stored. This is 32-bit FNV-1a.
inline std::string ShortChecksum(absl::string_view text) {
  uint32_t hash = 2166136261;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 16777619;
  return absl::StrFormat("%08x", hash);
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_CHECKSUM_H_
