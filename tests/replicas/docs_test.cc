// Runs the commands of docs/replicas.md, and compares docs/reference.md with the program's help.
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::docs_test {
namespace {

std::string ReadPage(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Returns the first group of each match.
std::vector<std::string> FindAll(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

class DocsTest : public ReplicationTest {
 protected:
  // Runs each command under `heading`, which must print the lines that the page shows.
  void FollowGuide(const std::string& heading) {
    if (source.Connect().server_version() < 150000) GTEST_SKIP();
    const std::string page = ReadPage("docs/replicas.md");
    const std::string schema = FindAll(page, "```sql\n([^`]*)```").at(0);
    Database west(SourceCluster());
    source.Sql(schema);
    west.Sql(schema);
    const size_t start = page.find("\n## " + heading);
    const std::string section = page.substr(start, page.find("\n## ", start + 1) - start);
    const std::vector<std::string> steps =
        FindAll(section, R"(\n\$ ((?:.*\\\n)*.*(?:\n[^$`].*|\n(?=\n))*))");
    ASSERT_FALSE(steps.empty());
    for (const std::string& step : steps) {
      const std::string command = FindAll(step, R"(^((?:.*\\\n)*.*))").at(0);
      const std::string output =
          Program("/bin/sh", {"-c", "PATH=$PROGRAMS:$PATH; " + command},
                  {"PROGRAMS=" + std::filesystem::absolute(kPgbarge).parent_path().string(),
                   "PGBARGE_SOURCE=" + source.Uri(), "PGBARGE_TARGET=" + target.Uri(),
                   "EAST=" + source.Uri(), "WEST=" + west.Uri()},
                  -1)
              .Wait(0);
      const std::regex varying("[0-9A-F]+/[0-9A-F]+|[0-9.]+ ?m?s\\b");
      for (const absl::string_view line : absl::StrSplit(step.substr(command.size()), '\n')) {
        EXPECT_THAT(std::regex_replace(output, varying, ""),
                    Names(std::regex_replace(std::string(line), varying, "")));
      }
    }
  }
};

TEST_F(DocsTest, AReportingReplica) {
  FollowGuide("A reporting replica");
  if (IsSkipped()) return;
  EXPECT_EQ(target.Sql("SELECT to_jsonb(users) FROM shop.users WHERE id = 1"),
            R"({"id": 1, "tenant_id": 8})");
}

TEST_F(DocsTest, SplittingOutATenant) {
  FollowGuide("Splitting out a tenant");
  if (IsSkipped()) return;
  EXPECT_EQ(target.Sql("SELECT DISTINCT tenant_id FROM users"), "7");
  EXPECT_EQ(source.Sql("INSERT INTO users (tenant_id, id) VALUES (8, 0) RETURNING id"), "0");
}

TEST_F(DocsTest, Consolidating) {
  FollowGuide("Consolidating");
  if (IsSkipped()) return;
  EXPECT_EQ(target.Sql("SELECT region, count(*) FROM users GROUP BY 1 ORDER BY 1"),
            "east|100\nwest|100");
}

TEST(ReferenceTest, HasEveryFlagOfEveryCommand) {
  const std::string page = ReadPage("docs/reference.md");
  const auto commands = FindAll(Program({"--help"}).Wait(0), "\n  ([a-z]+(?: [a-z]+)?)  ");
  ASSERT_GT(commands.size(), 10U);
  for (const std::string& command : commands) {
    EXPECT_THAT(page, Names("`" + command + "`"));
    const std::string help = Program(With(absl::StrSplit(command, ' '), {"--help"})).Wait(0);
    for (const std::string& flag : FindAll(help, "\n  (--[a-z-]+)"))
      EXPECT_THAT(page, Names("`" + flag + "`"));
  }
}

}  // namespace
}  // namespace pgbarge::test::docs_test
