// Runs `pgbarge stream` in tests, and parses its output.
#ifndef PGBARGE_TESTS_HARNESS_JSON_STREAM_H_
#define PGBARGE_TESTS_HARNESS_JSON_STREAM_H_

#include <memory>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "tests/harness/database.h"
#include "tests/harness/program.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test {

using Lines = std::vector<nlohmann::json>;

// Fails the running test unless each line is JSON.
Lines ParseLines(const std::string& text);
// Returns the action letter of each line, as in "BIC".
std::string Actions(const Lines& lines);

// `pgbarge stream` on a database, appending to a file that is removed with this object.
class JsonStream {
 public:
  explicit JsonStream(const Database& database);
  JsonStream(const JsonStream&) = delete;
  JsonStream& operator=(const JsonStream&) = delete;
  ~JsonStream();

  const std::string& path() const { return path_; }
  std::string Text() const;

  // The program's Output() is its standard error.
  std::unique_ptr<Program> Start(const Flags& flags = {}) const;
  // Empties the file, runs with --endpos=now, and returns the lines.
  Lines Drain(const Flags& flags = {}) const;
  // Runs with --endpos=now, expects it to fail, and returns the message.
  std::string Refusal(const Flags& flags = {}, int exit_code = 1) const;

 private:
  const Database& database_;
  std::string path_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_JSON_STREAM_H_
