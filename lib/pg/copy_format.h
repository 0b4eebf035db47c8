// The fixed parts of COPY's binary format.
#ifndef PGBARGE_LIB_PG_COPY_FORMAT_H_
#define PGBARGE_LIB_PG_COPY_FORMAT_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace pgbarge::pg {

// The signature, no flags, and no header extension.
inline constexpr absl::string_view kBinaryCopyHeader("PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0", 19);
inline constexpr absl::string_view kBinaryCopyTrailer = "\377\377";

// The length that stands for NULL, in binary COPY and in a binary array.
inline constexpr uint32_t kNullLength = 0xFFFFFFFF;

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_COPY_FORMAT_H_
