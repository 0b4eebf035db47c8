#include "lib/capture/record.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/base/testing.h"

namespace pgbarge::capture {
namespace {

TEST(JsonTest, KeepsBytesThatAreNotUtf8) {
  const std::string text = "{\"caf\xE9\":[\"\xFF\xC3\xA9\\n\"]}";
  const Json parsed = Must(ParseJson(text));
  EXPECT_EQ(Member(parsed, "caf\xE9")[0], "\xFF\xC3\xA9\n");
  EXPECT_EQ(JsonText(parsed), text);
  EXPECT_FALSE(ParseJson("{").ok());
}

constexpr const char* kBody =
    R"({"tag": "CREATE TABLE", "slots": ["a", "b"], "signatures": {"7": "s"},
    "tables": [{"oid": 7, "schema": "public", "name": "t", "is_whole": true,
                "readers": {"a": {"sent_as": 7, "has_joined": true}}}]})";

TEST(RecordTest, TellsEachReaderItsOwnPart) {
  const Record of_a = Must(ParseRecord(kBody, "a"));
  ASSERT_EQ(of_a.tables.size(), 1);
  EXPECT_TRUE(of_a.tables[0].is_selected && of_a.tables[0].has_joined);
  EXPECT_EQ(of_a.tables[0].sent_as, 7);
  EXPECT_EQ(of_a.signatures.at(7), "s");
  EXPECT_FALSE(Must(ParseRecord(kBody, "b")).tables[0].is_selected);
  EXPECT_EQ(Must(ParseRecord(kBody, "unknown")).tag, "");
}

TEST(FindStatementTest, PicksTheOneWithTheTag) {
  EXPECT_EQ(
      FindStatement("-- c\ncreate or replace aggregate a(int) (sfunc = f);", "CREATE AGGREGATE"),
      "create or replace aggregate a(int) (sfunc = f)");
  EXPECT_EQ(FindStatement("SELECT '; CREATE CAST'; CREATE CAST (a AS b) WITH INOUT; DELETE FROM t",
                          "CREATE CAST"),
            "CREATE CAST (a AS b) WITH INOUT");
}

TEST(FindStatementTest, GivesUpUnlessThereIsExactlyOne) {
  EXPECT_EQ(FindStatement("CREATE CAST (a AS b); CREATE CAST (b AS a)", "CREATE CAST"), "");
  EXPECT_EQ(FindStatement("DO $$ BEGIN; CREATE CAST (a AS b); END $$", "CREATE CAST"), "");
  EXPECT_EQ(FindStatement(";;", "CREATE CAST"), "");
}

}  // namespace
}  // namespace pgbarge::capture
