#include "tests/harness/json_stream.h"

#include <filesystem>

#include "absl/strings/str_split.h"
#include "tests/harness/files.h"

namespace pgbarge::test {

Lines ParseLines(const std::string& text) {
  Lines lines;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    lines.push_back(nlohmann::json::parse(line));
  }
  return lines;
}

std::string Actions(const Lines& lines) {
  std::string actions;
  for (const nlohmann::json& line : lines) actions += line.at("action").get<std::string>();
  return actions;
}

JsonStream::JsonStream(const Database& database)
    : database_(database), path_(::testing::TempDir() + database.name() + ".jsonl") {}

JsonStream::~JsonStream() { std::filesystem::remove(path_); }

std::string JsonStream::Text() const { return ReadFile(path_); }

std::unique_ptr<Program> JsonStream::Start(const Flags& flags) const {
  return std::make_unique<Program>(
      "/bin/sh",
      With({"-c", R"(exec "$@" >>"$0")", path_, kPgbarge, "stream", "--source=" + database_.Uri()},
           flags),
      Flags(), -1);
}

Lines JsonStream::Drain(const Flags& flags) const {
  std::filesystem::remove(path_);
  Start(With({"--endpos=now"}, flags))->Wait(0);
  return ParseLines(Text());
}

std::string JsonStream::Refusal(const Flags& flags, int exit_code) const {
  return Start(With({"--endpos=now"}, flags))->Wait(exit_code);
}

}  // namespace pgbarge::test
