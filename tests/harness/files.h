// Reads files in tests.
#ifndef PGBARGE_TESTS_HARNESS_FILES_H_
#define PGBARGE_TESTS_HARNESS_FILES_H_

#include <fstream>
#include <sstream>
#include <string>

namespace pgbarge::test {

// Returns the file's contents, or "" if there is no such file.
inline std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_FILES_H_
