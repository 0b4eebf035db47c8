// Indexes for the two sides of a comparison, the source and the target.
#ifndef PGBARGE_LIB_VERIFY_SIDES_H_
#define PGBARGE_LIB_VERIFY_SIDES_H_

#include <array>
#include <cstddef>

namespace pgbarge::verify {

inline constexpr size_t kSource = 0;
inline constexpr size_t kTarget = 1;

template <typename T>
using Both = std::array<T, 2>;

inline const char* SideName(size_t side) { return side == kSource ? "source" : "target"; }

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_SIDES_H_
