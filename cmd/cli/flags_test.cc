#include "cmd/cli/flags.h"

#include <fstream>

#include "gflags/gflags.h"
#include "lib/base/testing.h"

DEFINE_string(spill_dir, "", "Where.");
DEFINE_bool(copy_data, true, "Whether.");
DEFINE_string(other, "", "Of another command.");

namespace pgbarge::cli {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Arguments = std::vector<std::string>;

class FlagsTest : public ::testing::Test {
 protected:
  absl::Status Set(const Arguments& arguments) {
    FLAGS_spill_dir = "";
    FLAGS_copy_data = true;
    return SetFlags(command_, arguments);
  }
  absl::Status SetFromFile(const std::string& text) {
    std::ofstream(path_, std::ios::binary) << text;
    return Set({"--flagfile", path_});
  }

  const Command command_ = {.name = "go",
                            .example = "pgbarge go",
                            .flags = {{"spill_dir", "DIRECTORY"}, {"copy_data", ""}}};
  const std::string path_ = ::testing::TempDir() + "/flags";
};

auto IsUsageError(const char* text) { return StatusIs(absl::StatusCode::kInvalidArgument, text); }

TEST_F(FlagsTest, TakesEverySpelling) {
  for (const Arguments& arguments : std::vector<Arguments>{
           {"--spill-dir=/a b=c", "--copy-data=false"},
           {"--spill_dir", "/a b=c", "--copy_data", "FALSE"},
           {"-Spill-Dir= /a b=c ", "--copy-data=no"},
           {"--spill-dir=/first", "--copy-data", "--spill-dir=/a b=c", "--copy-data=0"}}) {
    ASSERT_OK(Set(arguments));
    EXPECT_EQ(FLAGS_spill_dir, "/a b=c");
    EXPECT_FALSE(FLAGS_copy_data);
  }
}

TEST_F(FlagsTest, ReadsFlagFilesAsPeopleSaveThem) {
  for (const char* text : {"--spill-dir=/a b\n--copy-data=false\n",
                           "\xEF\xBB\xBF--spill-dir=/a b\r\n\r\n--copy-data=false",
                           "# where\n  --spill-dir /a b \t\n\n\t--COPY_DATA = False\n",
                           "--spill-dir=\"/a b\"\r--copy-data='false'\r"}) {
    ASSERT_OK(SetFromFile(text)) << text;
    EXPECT_EQ(FLAGS_spill_dir, "/a b");
    EXPECT_FALSE(FLAGS_copy_data);
  }
}

TEST_F(FlagsTest, NamesWhatIsWrong) {
  EXPECT_THAT(Set({"--other=1"}), IsUsageError("unknown flag --other"));
  EXPECT_THAT(Set({"--spill-dir", "--copy-data"}), IsUsageError("--spill-dir needs a value"));
  EXPECT_THAT(Set({"--copy-data=maybe"}), IsUsageError("\"maybe\" is not true or false"));
  EXPECT_THAT(Set({"--flagfile=/no/such/file"}), IsUsageError("No such file"));
  EXPECT_THAT(Set({"--flagfile=/"}), IsUsageError("Is a directory"));
  EXPECT_THAT(Set({"--flagfile=/dev/zero"}), IsUsageError("larger than 1 MB"));
  EXPECT_THAT(SetFromFile("\n--wrong=1"), IsUsageError("line 2: unknown flag --wrong"));
  EXPECT_THAT(SetFromFile("--spill-dir=/a --copy-data=false"), IsUsageError("one --flag=value"));
  EXPECT_THAT(SetFromFile("--flagfile=" + path_), IsUsageError("includes itself"));
  EXPECT_THAT(SetFromFile(std::string("\xFF\xFE-\0-\0", 6)), IsUsageError("UTF-16"));
}

TEST_F(FlagsTest, ACommentIsNoPartOfAValue) {
  for (const auto& [line, value] : std::vector<std::pair<std::string, std::string>>{
           {"--spill-dir=/a # it's fast --really", "/a"},
           {"--spill-dir=/it's\t#", "/it's"},
           {"--spill-dir='/a # b' #c", "/a # b"},
           {"--spill-dir=/a#b", "/a#b"}}) {
    EXPECT_TRUE(SetFromFile(line).ok()) << line;
    EXPECT_EQ(gflags::GetCommandLineFlagInfoOrDie("spill_dir").current_value, value);
  }
  EXPECT_THAT(SetFromFile("--spill-dir=/a #7"), IsUsageError("could begin a comment"));
}

TEST_F(FlagsTest, ErrorsDoNotRepeatAStrayPassword) {
  for (const absl::Status& status :
       {Set({"--spill-dir", "host=db", "password=hunter2"}), Set({"--sorce=password=hunter2"}),
        Set({"--sorce", "password=hunter2"}), Set({"--source:postgres://me:hunter2@db"}),
        Set({"--copy-data", "postgres://me:hunter2@db"}),
        Set({"--spill-dir", "host=db password=hunter2"}), SetFromFile("password=hunter2")}) {
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hunter2")));
  }
}

TEST_F(FlagsTest, EachUseAddsToAList) {
  ASSERT_OK(SetFlags({.flags = {{"other", "NAMES"}}},
                     {"--other= a , f(int, text),", "--other", R"(public."x,(y",b)"}));
  EXPECT_THAT(SplitList(FLAGS_other),
              ::testing::ElementsAre("a", "f(int, text)", R"(public."x,(y")", "b"));
}

TEST_F(FlagsTest, ATimeNeedsItsUnit) {
  for (const char* text : {"90s", "1.5 MIN", "1m30s"}) {
    EXPECT_EQ(Must(ParseDuration(text)), absl::Seconds(90)) << text;
  }
  for (const char* text : {"36h", "1.5d", "1.5 Days"}) {
    EXPECT_EQ(Must(ParseDuration(text)), absl::Hours(36)) << text;
  }
  EXPECT_THAT(ParseDuration("60").status(), IsUsageError("for seconds, write 60s"));
  for (const char* text : {"", ".", "soon"}) {
    EXPECT_THAT(ParseDuration(text).status(), IsUsageError("not a time such as 30s")) << text;
  }
}

TEST_F(FlagsTest, HelpShowsOnlyTheCommandsOwnFlags) {
  EXPECT_THAT(Help("pgbarge", command_),
              AllOf(HasSubstr("--spill-dir=DIRECTORY"), HasSubstr("Default: true."),
                    HasSubstr("Example:\n  pgbarge go"), Not(HasSubstr("--other"))));
}

}  // namespace
}  // namespace pgbarge::cli
