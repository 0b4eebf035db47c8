// Runs the tests of one source file: PROGRAM [GoogleTest's flags] tests/FOLDER/NAME_test.cc
#include <iostream>
#include <string>

#include "gtest/gtest.h"

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  const std::string file = argc == 2 ? argv[1] : "";
  const ::testing::UnitTest& all = *::testing::UnitTest::GetInstance();
  std::string filter = GTEST_FLAG_GET(filter);
  filter += filter.find('-') == std::string::npos ? "-" : ":";
  bool found = false;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const ::testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const ::testing::TestInfo& test = *suite.GetTestInfo(j);
      // GoogleTest's own reports, such as of a suite without parameters, run with every file.
      const bool is_wanted = test.file() == file;
      found |= is_wanted;
      if (!is_wanted && std::string(suite.name()) != "GoogleTestVerification") {
        filter += std::string(suite.name()) + "." + test.name() + ":";
      }
    }
  }
  if (!found) {
    std::cerr << argv[0] << ": give the path of one of this program's source files\n";
    return 2;
  }
  GTEST_FLAG_SET(filter, filter);
  return RUN_ALL_TESTS();
}
