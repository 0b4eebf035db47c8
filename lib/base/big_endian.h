// Reads and writes unsigned integers in network byte order.
#ifndef PGBARGE_LIB_BASE_BIG_ENDIAN_H_
#define PGBARGE_LIB_BASE_BIG_ENDIAN_H_

#include <array>
#include <concepts>
#include <cstddef>
#include <string>

namespace pgbarge {

template <std::unsigned_integral T>
T LoadBigEndian(const char* bytes) {
  T value = 0;
#pragma GCC unroll 8
  for (size_t i = 0; i < sizeof(T); ++i) {
    value = static_cast<T>(value << 8 | static_cast<unsigned char>(bytes[i]));
  }
  return value;
}

template <std::unsigned_integral T>
std::array<char, sizeof(T)> ToBigEndian(T value) {
  std::array<char, sizeof(T)> bytes;
#pragma GCC unroll 8
  for (size_t i = 0; i < sizeof(T); ++i) {
    bytes[i] = static_cast<char>(value >> (8 * (sizeof(T) - 1 - i)));
  }
  return bytes;
}

template <std::unsigned_integral T>
void AppendBigEndian(T value, std::string& out) {
  const auto bytes = ToBigEndian(value);
  out.append(bytes.data(), bytes.size());
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_BIG_ENDIAN_H_
