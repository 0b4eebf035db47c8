// A fixture with a temporary directory.
#ifndef PGBARGE_TESTS_HARNESS_SCRATCH_TEST_BASE_H_
#define PGBARGE_TESTS_HARNESS_SCRATCH_TEST_BASE_H_

#include <cstdlib>
#include <filesystem>
#include <string>

#include "gtest/gtest.h"

namespace pgbarge::test {

// For a program that starts clusters of its own: `scratch_` serves as its TMPDIR.
class ScratchTest : public ::testing::Test {
 protected:
  ScratchTest() {
    // Not in Bazel's own temporary directory, which a server started by root cannot reach.
    EXPECT_NE(mkdtemp(scratch_.data()), nullptr);
    std::filesystem::permissions(scratch_, std::filesystem::perms(01777));
  }
  ~ScratchTest() override { std::filesystem::remove_all(scratch_); }

  std::string scratch_ = std::filesystem::temp_directory_path() / "pgbarge-test-XXXXXX";
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_SCRATCH_TEST_BASE_H_
