// Assertions on absl::Status, and seeds for random tests.
#ifndef PGBARGE_LIB_BASE_TESTING_H_
#define PGBARGE_LIB_BASE_TESTING_H_

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

#define ASSERT_OK(status) ASSERT_EQ((status), absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ((status), absl::OkStatus())

namespace pgbarge {

// Must() fails the running test on an error, also from inside a helper function.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

MATCHER_P2(StatusIs, code, text, "") {
  return arg.code() == code && std::string(arg.message()).find(text) != std::string::npos;
}

// Seeded from PGBARGE_TEST_SEED if that is set. Prints the seed, so that a failure can be replayed.
inline std::mt19937_64 SeededRandom() {
  const char* given = std::getenv("PGBARGE_TEST_SEED");
  const uint64_t seed = given != nullptr ? std::stoull(given) : std::random_device()();
  std::cout << "replay with PGBARGE_TEST_SEED=" << seed << std::endl;
  return std::mt19937_64(seed);
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_TESTING_H_
