#include "lib/ddl/merge.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/base/collect.h"
#include "lib/ddl/statements.h"

namespace pgbarge::ddl {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

const Policy kSameVersion = {.source_version = 160000, .target_version = 160004};

Merged MergeTexts(const char* before, const char* after, const char* on_target,
                  const Policy& policy = kSameVersion) {
  return Merge(Json::parse(before), Json::parse(after), Json::parse(on_target), policy);
}

TEST(MergeTest, ChangesOnlyWhatTheSourceHasChanged) {
  const Merged merged =
      MergeTexts(R"({"default": "1", "not_null": false, "options": {"a": "1", "b": "1"}})",
                 R"({"default": "1", "not_null": true, "options": {"a": "1", "c": "1"}})",
                 R"({"default": "2", "not_null": false, "options": {"b": "1", "own": "1"}})");
  EXPECT_THAT(merged.conflicts, IsEmpty());
  EXPECT_EQ(merged.wanted["default"], "2");
  EXPECT_EQ(merged.wanted["not_null"], true);
  EXPECT_EQ(merged.wanted["options"], Json::parse(R"({"c": "1", "own": "1"})"));
}

TEST(MergeTest, PassesOverWhatTheTargetHas) {
  EXPECT_THAT(MergeTexts(R"({"data_type": "integer"})", R"({"data_type": "bigint"})",
                         R"({"data_type": "bigint"})")
                  .conflicts,
              IsEmpty());
}

TEST(MergeTest, AThirdValueIsAConflict) {
  const Merged merged = MergeTexts(R"({"data_type": "integer"})", R"({"data_type": "bigint"})",
                                   R"({"data_type": "numeric"})");
  ASSERT_EQ(merged.conflicts.size(), 1);
  EXPECT_EQ(merged.conflicts[0].property.back(), "data_type");
  EXPECT_EQ(merged.wanted["data_type"], "numeric");
}

TEST(MergeTest, ComparesTextsOnlyWithinAMajorVersion) {
  const auto merge = [](const Policy& policy) {
    return MergeTexts(R"({"default": "a"})", R"({"default": "b"})", R"({"default": "c"})", policy);
  };
  EXPECT_EQ(merge(kSameVersion).conflicts.size(), 1);
  EXPECT_EQ(merge({.source_version = 140000, .target_version = 180000}).wanted["default"], "b");
}

TEST(MergeTest, AnExpressionMayBePrintedInTwoWays) {
  EXPECT_TRUE(AreAlike("((a)::text = ANY ((ARRAY['x'::character varying])::text[]))",
                       "((a)::text = ANY (ARRAY[('x'::character varying)::text]))"));
  EXPECT_FALSE(AreAlike("'x'::text", "'y'::text"));
  EXPECT_FALSE(AreAlike("1.5", "2.5"));
  EXPECT_FALSE(AreAlike("now()", "clock_timestamp()"));
}

TEST(MergeTest, KeepsTheTargetsOwnGrantsAndLabels) {
  const Merged merged = MergeTexts(
      R"({"acl": [["a", "SELECT", false]], "labels": ["x", "z"], "label_ids": [1, 2]})",
      R"({"acl": [["b", "SELECT", false]], "labels": ["x", "y", "z"], "label_ids": [1, 3, 2]})",
      R"({"acl": [["a", "SELECT", false], ["own", "SELECT", false]], "labels": ["own", "x", "z"]})");
  EXPECT_EQ(merged.wanted["acl"],
            Json::parse(R"([["own", "SELECT", false], ["b", "SELECT", false]])"));
  EXPECT_EQ(merged.wanted["labels"], Json::parse(R"(["own", "x", "y", "z"])"));
}

TEST(MergeTest, TellsARenamedLabelFromANewOneByItsOid) {
  constexpr const char* kBefore = R"({"labels": ["a", "b"], "label_ids": [1, 2]})";
  const auto labels = [&](const char* after) {
    return MergeTexts(kBefore, after, kBefore).wanted["labels"];
  };
  EXPECT_EQ(labels(R"({"labels": ["a", "c"], "label_ids": [1, 2]})"), Json::parse(R"(["a", "c"])"));
  EXPECT_EQ(labels(R"({"labels": ["a", "c"], "label_ids": [1, 3]})"),
            Json::parse(R"(["a", "b", "c"])"));
}

TEST(MergeTest, LeavesOwnersAndGrantsIfAsked) {
  const Merged merged =
      MergeTexts(R"({"owner": "a"})", R"({"owner": "b", "acl": [["b", "SELECT", false]]})",
                 R"({"owner": "c"})", {.no_owner = true, .no_acl = true});
  EXPECT_THAT(merged.conflicts, IsEmpty());
  EXPECT_EQ(merged.wanted["owner"], "c");
  EXPECT_FALSE(merged.wanted.contains("acl"));
}

TEST(StatementsTest, TakesAwayOnlyTheGrantOption) {
  const Json have = Json::parse(
      R"({"kind": "view", "identity": "s.v", "owner": "O", "acl": [["a", "SELECT", true]]})");
  const Json want = Json::parse(R"({"acl": [["a", "SELECT", false], ["", "UPDATE", false]]})");
  EXPECT_THAT(Collect(SetPrivileges(have, want), &Statement::sql),
              ElementsAre("REVOKE GRANT OPTION FOR SELECT ON TABLE s.v FROM a CASCADE",
                          "GRANT SELECT ON TABLE s.v TO a", "GRANT UPDATE ON TABLE s.v TO \"O\""));
}

}  // namespace
}  // namespace pgbarge::ddl
